"""The shipped batch script, on a one-node Slurm in a network namespace."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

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
NodeName=no-such-host NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=no-such-host Default=YES
"""


@pytest.fixture
def slurm(run, eventually, namespace, fitgrad, tmp_path):
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=tmp_path))
    (tmp_path / "munge.key").write_bytes(os.urandom(128))
    env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf"), "FITGRAD": fitgrad}
    files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    with open(tmp_path / "daemons.log", "w") as log:
        munged = ["munged", "--foreground", "--force", *(f"--{flag}={tmp_path / name}" for flag, name in files.items())]
        subprocess.Popen([*namespace, *munged], stdout=log, stderr=log)
        eventually((tmp_path / "munge.socket").exists)
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "no-such-host"]):
            subprocess.Popen([*namespace, *daemon], env=env, stdout=log, stderr=log)

    def slurm(*command):
        return run(*namespace, *command, env=env, cwd=tmp_path).strip()

    eventually(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
    return slurm


def test_a_job_resumes_after_each_requeue_and_can_be_extended(slurm, run, eventually, fitgrad, tmp_path):
    out = tmp_path / "run"

    def updates():
        return len((out / "progress.jsonl").read_text().splitlines())

    job = slurm("sbatch", "--parsable", "--ntasks=2", SCRIPT, out, *OPTIONS)
    # First as a preemption does it, and then as the warning before the time limit does.
    for restarts, stop in enumerate([["scontrol", "requeue", job], ["scancel", "--batch", "--signal=USR1", job]], start=1):
        reached = eventually(updates)
        eventually(lambda reached=reached: updates() > reached + 5)
        slurm(*stop)
        eventually(lambda n=restarts: all(word in slurm("scontrol", "show", "job", job) for word in ("PENDING", f"Restarts={n}")))
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    run(fitgrad, "train", *OPTIONS, "--parallel=2", "--out", tmp_path / "calm")
    eventually(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job))
    assert json.loads((out / "result.json").read_text())["resumed_from_steps"] > 0
    assert (out / "policy.safetensors").read_bytes() == (tmp_path / "calm/policy.safetensors").read_bytes()

    # The learner takes longer to start than an actor waits for a run that is said to be over.
    slow = program(tmp_path, fitgrad, '[ "$1" = actor ] || sleep 7')
    job = slurm("sbatch", "--parsable", f"--export=ALL,FITGRAD={slow}", SCRIPT, out, "--steps", "1.1e9")
    eventually(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job))
    assert json.loads((out / "result.json").read_text())["steps"] >= 1.1e9


def program(folder, fitgrad, first):
    """fitgrad, after the shell command `first`."""
    (path := folder / "program").write_text(f'#!/bin/sh\n{first}\nexec {fitgrad} "$@"\n')
    path.chmod(0o755)
    return path


def test_a_job_that_gets_nowhere_fails(slurm, eventually, fitgrad, tmp_path):
    for name, actor, cause in [("dead", "exit 3", "no actors"), ("idle", "exec sleep 600", "not requeued")]:
        broken = program(tmp_path, fitgrad, f'[ "$1" = learner ] || {actor}')
        job = slurm("sbatch", "--parsable", f"--export=ALL,FITGRAD={broken}", SCRIPT, name, *OPTIONS)
        if name == "idle":
            eventually((tmp_path / "idle/join.toml").exists)
            slurm("scancel", "--batch", "--signal=USR1", job)
        eventually(lambda job=job: "JobState=FAILED" in slurm("scontrol", "show", "job", job))
        assert cause in (tmp_path / f"slurm-{job}.out").read_text()
