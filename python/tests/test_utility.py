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


def test_an_exception_in_training_is_raised_as_it_is(scratch):
    class Tired(Entropy):
        def value(self, occupancy):
            if (scratch / "run/progress.jsonl").exists():
                raise OverflowError("enough")
            return super().value(occupancy)

    with pytest.raises(OverflowError, match="enough"):
        fitgrad.train("FrozenLake-v1", utility=Tired(), discount=0.9, steps=10**9, out="run")
