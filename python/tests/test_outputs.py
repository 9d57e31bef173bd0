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
import imageio.v2
import numpy as np
import pytest
from oddities import Echo, Throttle, exported
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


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


def test_onnx_takes_the_labels_of_a_table_whatever_they_are():
    run = fitgrad.train(Echo, steps=500)
    assert exported(run, np.array([1, -1, 0]))["action"].tolist() == [1, -1, 0]


def test_a_policy_that_needs_its_randomness_says_so_and_its_graph_samples():
    run = fitgrad.train("FrozenLake-v1", utility="entropy", steps=20_000)
    assert (
        pickle.loads(pickle.dumps(run.policy)).must_be_sampled
        and not fitgrad.train("FrozenLake-v1", steps=500).policy.must_be_sampled
    )
    with pytest.warns(UserWarning, match="randomness"):
        run.policy.predict(0, deterministic=True)
    found = exported(run, np.full(40_000, 9))
    np.testing.assert_allclose(np.bincount(found["sample"], minlength=4) / 40_000, run.policy.probabilities(9), atol=0.015)

    os.remove("policy.onnx")
    run, zeros = fitgrad.train(Throttle, limit={"cost": 4}, steps=4000), np.zeros((40_000, 1), "f")
    quantiles = [np.quantile(draws, [0.2, 0.5, 0.8]) for draws in (exported(run, zeros)["sample"], run.policy.predict(zeros)[0])]
    np.testing.assert_allclose(*quantiles, atol=0.04)


@pytest.mark.parametrize("name", ["run.gif", "run.mp4"])
def test_a_video_shows_the_first_episode(name):
    class Fading(Throttle):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

        def __init__(self, render_mode=None):
            self.render_mode, self.shades = render_mode, iter([0, 200])

        def render(self):
            return np.full((32, 48, 3), next(self.shades), np.uint8)

    assert fitgrad.evaluate(Fading, video=name, episodes=3)["video"] == name
    assert [frame[..., 0].mean() for frame in imageio.v2.get_reader(name)] == pytest.approx([0, 200], abs=4)
    for env, video, words in [
        (Fading, name, "exists"),
        (Throttle, "b.gif", "renders"),
        ("CartPole-v1", "b.gif", "gym:CartPole-v1"),
    ]:
        with pytest.raises(ValueError, match=words):
            fitgrad.evaluate(env, video=video)


@pytest.mark.parametrize("is_watching", [False, True])
def test_tensorboard_reads_every_update_once_through_a_resume(is_watching):
    run = fitgrad.train("FrozenLake-v1", steps=5000)
    earlier = EventAccumulator(str(run.out)).Reload()
    # As after a crash, the records reach further than the checkpoint.
    (run.out / "checkpoint.bin").unlink()
    run = fitgrad.train(out=run.out, resume=True, steps=9000)
    events = (earlier if is_watching else EventAccumulator(str(run.out))).Reload()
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
    command = ["chromium", "--headless", *quiet, "--user-data-dir=profile", "--window-size=1150,3000", flag, page]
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
