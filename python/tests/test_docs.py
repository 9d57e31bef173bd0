"""Runs what the docs tell users to run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These build, test or measure the checkout, or need a cluster: .ci and deploy/tests run them.
ELSEWHERE = (
    "cargo test",
    "cargo install",
    "cargo build",
    "pip install",
    ".ci/",
    "python3 benches/",
    "docker ",
    "cd deploy",
    "ACTORS=",
    "helm ",
    "sbatch ",
    "FITGRAD_",
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run_and_its_links_resolve(page):
    text = page.read_text()
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "").splitlines()
    lines = [
        line.replace("cargo run --release --", "fitgrad", 1)
        for line in lines
        if not line.startswith(ELSEWHERE) and "--example" not in line
    ]
    subprocess.run(["bash", "-ec", "\n".join(lines)], check=True, timeout=600)
    subprocess.run([sys.executable, "-c", "".join(re.findall(r"```python\n(.*?)```", text, re.S))], check=True, timeout=600)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cost_limit", "at most 0.5 tickets"),
        ("own_utility", "optimum of"),
        ("own_features", "trained: between 2"),
        ("data_frame", "earns between"),
    ],
)
def test_an_example_runs(name, words):
    assert words in subprocess.run([sys.executable, f"examples/{name}.py"], check=True, capture_output=True, text=True).stdout


def test_the_stubs_match_the_native_module():
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", os.devnull, "fitgrad._native"], check=True)


@pytest.mark.skipif("FITGRAD_WHEEL" not in os.environ, reason="FITGRAD_WHEEL names the wheel to try")
def test_the_wheel_trains_in_a_new_environment(scratch):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", os.environ["FITGRAD_WHEEL"]], check=True)
    subprocess.run(["venv/bin/fitgrad", "train", "--env", "FrozenLake8x8-v1", "--utility", "entropy"], check=True)
    assert (scratch / "runs/FrozenLake8x8-v1-1/policy.csv").exists()
