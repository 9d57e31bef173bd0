"""The package as an editor, a type checker and a notebook see it."""

import inspect
import subprocess
import sys
import types
from pathlib import Path

import fitgrad
import numpy as np
import pytest


@pytest.mark.parametrize("function", [fitgrad.train, fitgrad.estimate, fitgrad.evaluate, fitgrad.collect, fitgrad.solve])
def test_every_option_is_a_documented_keyword(function):
    keywords = set(inspect.signature(function).parameters)
    assert keywords - {"callback", "regressor"} == set(fitgrad._native.option_names(function.__name__)) - {"json"}
    assert all(f"    {name}: " in function.__doc__ + fitgrad.train.__doc__ for name in keywords)


def test_mypy_checks_the_keywords():
    Path("mine.py").write_text(
        "import fitgrad, numpy\n"
        "fitgrad.train('Taxi-v4', steps=1e5, seed=numpy.int64(1), limit={'cost': 1}, utility=[('entropy', 0.1), 'reward'])\n"
        "fitgrad.train('Taxi-v4', seed=[0, 1])\n"
        "fitgrad.train('Taxi-v4', estimator='fited')\n"
        "fitgrad.evaluate('Taxi-v4', steps=5)\n"
    )
    lines = subprocess.run([sys.executable, "-m", "mypy", "mine.py"], capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["3", "4", "5"], lines


def test_errors_speak_of_keywords():
    with pytest.raises(ValueError, match="^`time_in_state` needs a tabular policy and a `horizon`"):
        fitgrad.train("Taxi-v4", time_in_state=True)
    for seed in ([0], (0, 1), np.arange(2)):
        with pytest.raises(ValueError, match="`seed` takes one value"):
            fitgrad.train("Taxi-v4", seed=seed)
    with pytest.raises(TypeError, match="`discount` cannot be"):
        fitgrad.train("Taxi-v4", discount=object())
    with pytest.raises(ValueError, match="`steps`"):
        fitgrad.train("Taxi-v4", steps=float("inf"))


def test_a_callback_sees_each_update_and_can_stop_the_run():
    records = []
    assert fitgrad.train("FrozenLake-v1", steps=3000, callback=records.append).history == records
    run = fitgrad.train("FrozenLake-v1", steps=1e12, callback=lambda record: record["updates"] < 4)
    assert len(run.history) == 4 and run.result["stopped"] == "interrupted"
    with pytest.raises(ZeroDivisionError):
        fitgrad.train("FrozenLake-v1", steps=1e12, callback=lambda record: 1 / 0, out="run")
    assert fitgrad.Policy.load("run").actions == [0, 1, 2, 3]


def test_a_notebook_gets_a_progress_bar(monkeypatch):
    shown = []
    handle = types.SimpleNamespace(update=shown.append)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=1)))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(HTML=str, display=lambda *_, display_id: handle))
    Path("odd.csv").write_text("state,action,next_state,probability,terminated,reward,<b>\n,,a,1,0,0,0\na,x,e,1,1,1,0\n")
    fitgrad.train("odd.csv", steps=500)
    assert shown[0].startswith("<progress value='0.") and "&lt;b&gt; 0" in shown[0] and "stopped: steps" in shown[-1]
