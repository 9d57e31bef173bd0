import json

import fitgrad
import numpy as np
import pytest


class Entropy:
    """The built-in entropy at discount 0.9, written out again."""

    def shares(self, occupancy):
        shares = occupancy.sum(axis=1) / 10
        return np.append(shares, max(1 - shares.sum(), 1e-12))

    def value(self, occupancy):
        return -self.shares(occupancy) @ np.log(self.shares(occupancy))

    def gradient(self, occupancy):
        logarithms = np.log(self.shares(occupancy))
        return np.broadcast_to((logarithms[-1] - logarithms[:-1, None]) / 10, occupancy.shape)


@pytest.mark.parametrize("estimator", ["fitted", "variational"])
def test_a_users_utility_reaches_the_built_in_optimum(estimator):
    optimum = fitgrad.solve("FrozenLake-v1", utility="entropy", discount=0.9)["optimum"]
    run = fitgrad.train("FrozenLake-v1", utility=Entropy(), discount=0.9, steps=200_000, estimator=estimator)
    assert run.result["exact"]["optimum"] == pytest.approx(optimum, abs=1e-4)
    assert fitgrad.evaluate("FrozenLake-v1", run.policy, utility="entropy", discount=0.9)["exact"]["utility"] > optimum - 0.02


class WrongSlope(Entropy):
    def gradient(self, occupancy):
        return 1.2 * super().gradient(occupancy)


class Convex:
    def value(self, occupancy):
        return (occupancy**2).sum()

    def gradient(self, occupancy):
        return 2 * occupancy


@pytest.mark.parametrize(("utility", "words"), [(WrongSlope(), "finite differences"), (Convex(), "not concave")])
def test_a_faulty_utility_is_refused_before_training(utility, words, scratch):
    with pytest.raises(ValueError, match=words):
        fitgrad.train("FrozenLake-v1", utility=utility, discount=0.9, out="run")
    assert not (scratch / "run").exists()


@pytest.mark.parametrize(("error", "stopped"), [(OverflowError, "failed"), (KeyboardInterrupt, "interrupted")])
def test_an_exception_is_raised_as_it_is_and_leaves_the_state_before_its_update(error, stopped, scratch):
    progress = scratch / "run/progress.jsonl"

    class Tired(Entropy):
        def gradient(self, occupancy):
            if progress.exists() and progress.read_text().count("\n") >= 5:
                raise error("enough")
            return super().gradient(occupancy)

    options = {"discount": 0.9, "steps": 20_000}
    with pytest.raises(error, match="enough"):
        fitgrad.train("FrozenLake-v1", utility=Tired(), out="run", **options)
    result, last = json.loads((scratch / "run/result.json").read_text()), json.loads(progress.read_text().splitlines()[-1])
    assert (result["stopped"], result["updates"], result["utility"]["estimate"]) == (stopped, 5, last["utility"])
    assert ("enough" in result.get("error", "")) == (stopped == "failed")
    for out in ("run", "calm"):
        fitgrad.train("FrozenLake-v1", utility=Entropy(), out=out, resume=True, **options)
    assert (scratch / "run/policy.csv").read_text() == (scratch / "calm/policy.csv").read_text()
