"""What fitgrad writes, read by the tools that it is written for."""

import contextlib
import fcntl
import functools
import os
import pickle
import pty
import re
import struct
import subprocess
import termios

import fitgrad
import numpy as np
import onnx
import onnxruntime
import pytest
from oddities import Echo
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def exported(run, observations):
    subprocess.run(["fitgrad", "export", "--policy", run.out, "--out", "policy.onnx"], check=True)
    onnx.checker.check_model("policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    return dict(
        zip([output.name for output in session.get_outputs()], session.run(None, {"observation": observations}), strict=True)
    )


@pytest.mark.parametrize(
    ("env", "observations"),
    [
        ("CartPole-v1", np.random.default_rng(0).normal(0, 0.2, (50, 4)).astype("f")),
        ("Pendulum-v1", np.random.default_rng(0).normal(0, 1, (50, 3)).astype("f")),
        (lambda: Echo("mixed"), np.float32([[cue, 1, 1, 1, 1] for cue in (-1, 0, 1)])),
        ("FrozenLake-v1", np.array([0, 4, 14])),
    ],
)
def test_onnx_acts_as_the_policy_does(env, observations):
    run = fitgrad.train(env, steps=3000)
    found, policy = exported(run, observations), pickle.loads(pickle.dumps(run.policy))
    np.testing.assert_allclose(found["action"], policy.predict(observations, deterministic=True)[0], atol=1e-4)
    if policy.actions:
        np.testing.assert_allclose(found["probabilities"], [policy.probabilities(row) for row in observations], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"estimator": "variational"}])
def test_onnx_describes_the_gaussian_that_predict_samples(options):
    run, observation = fitgrad.train("Pendulum-v1", steps=2000, **options), np.float32([[1, 0, 0]])
    found = exported(run, observation)
    raw = found["mean"] + found["deviation"] * np.random.default_rng(0).normal(size=(20_000, 1))
    expected = raw.clip(-2, 2) if options else 2 * np.tanh(raw / 2)
    sampled = fitgrad.Policy.load(run.out, seed=0).predict(observation.repeat(20_000, 0))[0]
    np.testing.assert_allclose(
        np.quantile(sampled, [0.2, 0.5, 0.8]), np.quantile(expected, [0.2, 0.5, 0.8]), atol=0.05 * expected.std() + 1e-5
    )


def test_tensorboard_reads_every_update():
    run = fitgrad.train("FrozenLake-v1", steps=5000)
    events = EventAccumulator(str(run.out)).Reload()
    for tag in ("utility", "return", "episode_length", "episode_totals/cost"):
        expected = [(line["steps"], functools.reduce(dict.get, tag.split("/"), line)) for line in run.history]
        np.testing.assert_allclose([(event.step, event.value) for event in events.Scalars(tag)], expected, 1e-6)


def test_the_progress_bar_is_whole_at_80_columns():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = ["fitgrad", "train", "--env", "FrozenLake8x8-v1", "--steps", "1e8"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        # Reading fails once the last writer has gone.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    bars = [line.rstrip() for line in re.split(r"\x1b\[[0-9;]*\w|[\r\n]", shown.decode()) if " steps" in line]
    parts = r"\S+ +\d+[smhdwy] left  \S+ steps  return \S+  length \S+  cost \S+(  (survey|utility) [-\d.e]+)*"
    assert bars and all(len(bar) <= 80 and re.fullmatch(parts, bar) for bar in bars), bars


def chromium(run, flag):
    quiet = ["--no-sandbox", "--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = (run.out / "report.html").resolve().as_uri()
    command = ["chromium", "--headless", *quiet, "--user-data-dir=profile", "--window-size=1150,2600", flag, page]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def test_the_report_is_drawn_by_a_browser():
    run = fitgrad.train("FrozenLake8x8-v1", utility="entropy", steps=50_000)
    page = chromium(run, "--dump-dom")
    assert all(
        title in page for title in ["Utility", "Suboptimality", "Gradient variance", "Throughput", "Occupancy", "Settings"]
    )
    chromium(run, "--screenshot=report.png")
    pixels = np.asarray(Image.open("report.png").convert("RGB")).astype(int)
    assert (pixels[..., 2] - pixels[..., 0] > 40).mean() > 0.02


def test_labels_stay_text_in_a_browser(scratch):
    label = "<img src=x onerror=document.write(42424)>"
    (scratch / "odd.csv").write_text(
        f"state,action,next_state,probability,terminated,reward\n,,{label},1,0,0\n{label},{label},e,1,1,1\n"
    )
    page = chromium(fitgrad.train("odd.csv", steps=100), "--dump-dom")
    assert "&lt;img src=x" in page and "<img" not in page
