"""Simulators that hang, freeze, crash, leak and change, and episodes that are long."""

import json
import os
import random
import re
import signal
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import fitgrad
import pytest
from oddities import Flaky
from test_environments import eventually, is_running

RUN = "--env gym:oddities:Flaky-v0 --steps 3000 --parallel 2 --learning early_steps=0 --step-timeout 0.5 --json"


def command(line, code=0):
    done = subprocess.run(["fitgrad", *line.split()], capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return done


def policy(out):
    return Path(out, "policy.safetensors").read_bytes()


def pids(kind):
    return [int(pid) for pid in Path(kind).read_text().split()] if Path(kind).exists() else []


def updates(out="run"):
    return len(path.read_text().splitlines()) if (path := Path(out, "progress.jsonl")).exists() else 0


@pytest.mark.parametrize("fault", ["hang", "freeze", "leak"])
def test_train_replaces_its_only_actor_and_writes_the_undisturbed_policy(fault):
    command(f"train {RUN} --actors 1 --out calm")
    before = len(pids("actors"))
    done = command(f"train {RUN} --actors 1 --out run --env-arg fault={fault} --env-arg after=1700")
    assert policy("run") == policy("calm") and json.loads(done.stdout)["failed_episodes"]["count"] == 0
    assert len(pids("actors")) >= before + 2
    eventually(lambda: not any(map(is_running, pids("actors") + pids("servers"))))


def test_a_remote_actor_restarts_its_own_simulator():
    with subprocess.Popen(["fitgrad", "actor", "--join", "run/join.toml"]) as actor:
        done = command(f"learner {RUN} --out run --env-arg fault=hang --env-arg after=1700")
    assert actor.returncode == 0 and "gave no step" in done.stderr and len(set(pids("actors"))) == 2
    eventually(lambda: not any(map(is_running, pids("servers"))))


@pytest.mark.parametrize("fault", ["raise", "nan", "crash", "hang"])
def test_an_episode_that_always_fails_is_named_and_replaced(fault):
    runs = [command(f"train {RUN} --actors {n} --out {n} --env-arg fault={fault} --env-arg cursed=40") for n in (1, 2)]
    failed = json.loads(runs[0].stdout)["failed_episodes"]
    assert failed["count"] == len(failed["seeds"]) > 0 and policy("1") == policy("2")
    assert all(seed % 40 == 1 and f"seed {seed} failed on every try" in runs[0].stderr for seed in failed["seeds"])


def test_too_many_of_those_end_the_run_as_failed():
    command(f"train {RUN} --out run --env-arg fault=raise --env-arg cursed=3", 1)
    result = json.loads(Path("run/result.json").read_text())
    assert result["stopped"] == "failed" and "the solver diverged" in result["error"] and "seed" in result["error"]


def test_a_simulator_that_has_raised_is_made_anew():
    command(f"train {RUN} --actors 1 --out calm")
    done = command(f"train {RUN} --actors 1 --out run --env-arg fault=drop --env-arg after=700")
    assert "the link is down" in done.stderr and json.loads(done.stdout)["failed_episodes"]["count"] == 0
    assert policy("run") == policy("calm")


def misfit():
    """An actor for the run in `run`, whose simulator has other spaces."""
    words = ["fitgrad", "actor", "--join", "run/join.toml", "--name", "misfit"]
    return subprocess.Popen(words, env=os.environ | {"FLAKY_BOUNDS": "[1, 1, 1]"}, stderr=subprocess.PIPE, text=True)


def test_an_actor_with_another_environment_is_refused_on_both_logs():
    command(f"train {RUN} --actors 1 --out calm")
    with subprocess.Popen(f"fitgrad learner {RUN} --out run".split(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as learner:
        actor = misfit()
        assert "differs from the learner's in its spaces" in actor.communicate()[1] and actor.returncode == 1
        command("actor --join run/join.toml")
        result, log = learner.communicate()
    assert b"actor misfit is refused" in log and json.loads(result)["failed_episodes"]["count"] == 0
    assert policy("run") == policy("calm")


def test_a_resume_refuses_other_spaces(monkeypatch):
    command("train --env gym:oddities:Flaky-v0 --steps 300 --out run")
    written = policy("run")
    for bounds, words in [("[1, 1, 1]", "were 2 numbers and are now 3"), ("[1, 5]", "other bounds")]:
        monkeypatch.setenv("FLAKY_BOUNDS", bounds)
        assert words in command("train --out run --resume --steps 600", 2).stderr and policy("run") == written


def test_an_episode_is_learned_from_before_it_ends():
    run = fitgrad.train(Flaky, env_arg={"length": 0}, discount=0.999, callback=lambda record: record["updates"] < 8)
    assert run.history[-1]["episodes"] == run.history[0]["episodes"] and run.history[-1]["utility"] is None
    assert run.history[-1]["gradient_norm"] > 0


def test_episodes_in_flight_do_not_share_an_instance():
    options = {"steps": 2000, "parallel": 3, "learning": {"early_steps": 0}, "quiet": True}
    made, lent = fitgrad.train(Flaky, actors=1, **options), fitgrad.train(Flaky(), **options)
    assert policy(made.out) == policy(lent.out)
    locked = Flaky()
    locked.lock = threading.Lock()
    with pytest.raises(RuntimeError, match="cannot be copied"):
        fitgrad.train(locked, **options)


def test_a_second_run_in_one_process_has_counters_of_its_own(capfd):
    pages = []

    def scrape(_):
        with urllib.request.urlopen(re.findall(r"http://\S+", capfd.readouterr().err)[-1]) as page:
            pages.append(page.read().decode())
        return False

    fitgrad.train("FrozenLake-v1", steps=100_000)
    fitgrad.train("FrozenLake-v1", callback=scrape)
    assert "fitgrad_updates_total 1\n" in pages[0] and "fitgrad_update_duration_seconds_count 1\n" in pages[0]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FITGRAD_CHAOS_RUNS", 1))))
def test_hangs_and_kills_in_the_middle_of_episodes_leave_the_policy_unchanged(seed):
    options, draw = f"{RUN} --seed {seed} --env-arg length=150", random.Random(seed)
    command(f"train {options} --actors 1 --out calm")
    line = f"fitgrad train {options} --actors 2 --out run --resume --checkpoint-every 0 --env-arg pause=0.0005"
    line += " --env-arg fault=hang --env-arg after=700"
    learner, blows, stranger = subprocess.Popen(line.split()), 0, misfit()
    while True:
        due = updates() + draw.randint(1, 3)
        eventually(lambda due=due, learner=learner: learner.poll() is not None or updates() >= due)
        time.sleep(0.05 * draw.random())
        if learner.poll() is not None:
            break
        if draw.random() < 0.3:
            learner.kill()
            learner.wait()
            learner = subprocess.Popen(line.split())
        else:
            subprocess.run(["kill", f"-{signal.SIGKILL}", str(draw.choice(pids("actors")[-2:]))], check=False)
        blows += 1
        if stranger.poll() is not None:
            stranger.communicate()
            stranger = misfit()
    stranger.terminate()
    stranger.communicate()
    assert learner.returncode == 0 and blows > 1 and policy("run") == policy("calm")
