"""The shipped batch script, on a one-node Slurm in a network namespace."""

import json
import os
import socket
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[1] / "slurm/train.sbatch"
OPTIONS = ["--env", "FrozenLake8x8-v1", "--utility", "entropy", "--steps", "1e9"]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""


def test_a_job_resumes_after_each_requeue(run, eventually, namespace, fitgrad, tmp_path):
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=tmp_path))
    (tmp_path / "munge.key").write_bytes(os.urandom(128))
    env, out = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf"), "FITGRAD": fitgrad}, tmp_path / "run"
    files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    with open(tmp_path / "daemons.log", "w") as log:
        munged = ["munged", "--foreground", "--force", *(f"--{flag}={tmp_path / name}" for flag, name in files.items())]
        subprocess.Popen([*namespace, *munged], stdout=log, stderr=log)
        eventually((tmp_path / "munge.socket").exists)
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            subprocess.Popen([*namespace, *daemon], env=env, stdout=log, stderr=log)

    def slurm(*command):
        return run(*namespace, *command, env=env, cwd=tmp_path).strip()

    def updates():
        return len((out / "progress.jsonl").read_text().splitlines())

    eventually(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
    job = slurm("sbatch", "--parsable", "--ntasks=2", SCRIPT, out, *OPTIONS)
    # First as a preemption does it, and then as the warning before the time limit does.
    for restarts, stop in enumerate([["scontrol", "requeue", job], ["scancel", "--batch", "--signal=USR1", job]], start=1):
        reached = eventually(updates)
        eventually(lambda reached=reached: updates() > reached + 5)
        slurm(*stop)
        eventually(lambda n=restarts: all(word in slurm("scontrol", "show", "job", job) for word in ("PENDING", f"Restarts={n}")))
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    run(fitgrad, "train", *OPTIONS, "--out", tmp_path / "calm")
    eventually(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job))
    assert json.loads((out / "result.json").read_text())["resumed_from_steps"] > 0
    assert (out / "policy.safetensors").read_bytes() == (tmp_path / "calm/policy.safetensors").read_bytes()
