"""Actions and observations of every kind."""

import pickle
import shutil
import types

import fitgrad
import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from oddities import Cued, Picker, Spot, Switches, exported, score


def a_space(random, depth=0):
    """An action space with any nesting, shapes, types and bounds."""
    kind, shape = random.integers(7 if depth < 2 else 5), [(), (1,), (3,), (2, 2)][random.integers(4)]
    if kind >= 5:
        parts = [a_space(random, depth + 1) for _ in range(random.integers(1, 4))]
        return spaces.Tuple(parts) if kind == 5 else spaces.Dict(list(zip("zab", parts, strict=False)))
    if kind == 4:
        ends = [(0, 1), (-3, 3), (4, 4), (0, 100), (-100, 120)][random.integers(5)]
        return spaces.Box(*ends, shape, [np.int8, np.int64][random.integers(2)])
    if kind == 3:
        ends = np.array(
            [(-1, 1), (0, np.inf), (-np.inf, -7.3), (0.1, 0.1), (-np.inf, np.inf), (-3e4, 3e4), (0.1, 0.1 + 1e-9), (1e6, 1e12)]
        )
        dtype = [np.float32, np.float64][random.integers(2)]
        chosen = ends[random.integers(len(ends), size=shape)].astype(dtype)
        return spaces.Box(chosen[..., 0], chosen[..., 1], shape, dtype)
    sizes = random.integers(1, 5, shape or (2,))
    return [spaces.Discrete(3, start=-5), spaces.MultiDiscrete(sizes, start=-sizes), spaces.MultiBinary(sizes.shape)][kind]


def flat(action):
    if isinstance(action, dict):
        action = tuple(action[key] for key in sorted(action))
    return np.concatenate([flat(part) for part in action]) if isinstance(action, tuple) else np.ravel(action).astype(float)


@pytest.mark.parametrize("seed", range(24))
def test_every_action_is_one_that_its_space_contains(seed):
    random = np.random.default_rng(seed)
    space = a_space(random)
    env = Cued(space, lambda action, cue: -np.abs(np.tanh(flat(action)) - cue).mean())
    run = fitgrad.train(env, steps=600, estimator=["fitted", "variational"][seed % 2], quiet=True)
    policy, cues = pickle.loads(pickle.dumps(run.policy)), random.normal(0, 30, (50, 1)).astype("f")
    assert all(space.contains(policy.predict(cue, deterministic=i % 2)[0]) for i, cue in enumerate(cues))
    batched = gymnasium.vector.utils.batch_space(space, 50)
    assert batched.contains(policy.predict(cues)[0])
    likeliest = [flat(policy.predict(cue, deterministic=True)[0]) for cue in cues]
    np.testing.assert_allclose(exported(run, cues)["action"].reshape(50, -1), likeliest, rtol=1e-3, atol=2e-2)
    log = fitgrad.collect(env, policy, episodes=30, out="log.csv")
    assert fitgrad.estimate(log, policy, discount=0.5).steps == 300


@pytest.mark.parametrize("seed", range(4))
def test_shifting_and_scaling_an_observation_leaves_the_result_alone(seed):
    random = np.random.default_rng(seed)
    shift, scale = random.choice([-1, 1]) * 10 ** random.uniform(3, 6), 10 ** random.uniform(-6, 6)
    envs = [
        Cued(spaces.Box(-1, 1, (1,)), lambda action, cue: -abs(action[0] - cue / 2), *unit) for unit in [(0, 1), (shift, scale)]
    ]
    plain, moved = (score(fitgrad.train(env, steps=2000, seed=seed, quiet=True).policy, env, 50) for env in envs)
    assert plain > -0.5 and moved == pytest.approx(plain, abs=0.25), "ignoring the cue scores -2.5"


def all_match(action, cue):
    return float((flat(action) == (cue > 0)).all())


def switch_and_dial(action, cue):
    return 1 - abs(action["dial"][0] - (cue > 0) * 0.5) - (action["switch"] != (cue < 0))


@pytest.mark.parametrize(
    ("space", "pay", "goal"),
    [
        (spaces.MultiDiscrete([2, 3, 4]), all_match, 9.5),
        (spaces.MultiBinary(40), lambda action, cue: (action == (np.arange(40) % 2 == (cue > 0))).mean(), 9.5),
        (spaces.Dict(switch=spaces.Discrete(2), dial=spaces.Box(-1, 1, (1,))), switch_and_dial, 9.3),
        (spaces.Box(0, 60, (1,), np.int64), lambda action, cue: -abs(action[0] - 30 - 20 * cue), -10),
        (spaces.Box(3, np.inf, (1,)), lambda action, cue: -abs(action[0] - 5 - cue), -1),
        (spaces.Box(np.float32([-1, 2]), np.float32([1, 2])), lambda action, cue: -abs(action[0] - cue / 2) - action[1], -20.5),
        (spaces.Box(-2000, 2000, (1,)), lambda action, cue: -((action[0] - cue / 2) ** 2), -0.1),
        (spaces.Box(-2000, 2000, (1,)), lambda action, cue: -abs(action[0] - 1500 * cue), -800),
    ],
)
def test_actions_of_every_kind_are_learned(space, pay, goal):
    env = Cued(space, pay)
    assert score(fitgrad.train(env, steps=5000, quiet=True).policy, env, 100) > goal


def test_the_variational_estimator_learns_an_action_of_several_parts():
    env = Cued(spaces.Dict(switch=spaces.Discrete(2), dial=spaces.Box(-1, 1, (1,))), switch_and_dial)
    assert score(fitgrad.train(env, steps=150_000, estimator="variational", quiet=True).policy, env, 100) > 9


@pytest.mark.parametrize("source", ["info", "method", "observation"])
@pytest.mark.parametrize("table", [True, False])
def test_masks_are_honoured_wherever_they_come_from(source, table):
    env = Picker(source, table)
    run = fitgrad.train(env, steps=2000, policy="tabular" if table else None, quiet=True)
    assert run.result["return"]["mean"] == pytest.approx(12, abs=0.1) and (run.out / "policy.csv").exists() == table
    if source == "observation":
        masks = (np.arange(1, 32)[:, None] >> np.arange(5) & 1).astype(np.int8)
        actions = run.policy.predict({"action_mask": masks, "picked": np.zeros((31, 1), np.int64)})[0]
        assert masks[np.arange(31), actions].all() and score(run.policy, env, 5) == 12
        if not table:
            assert masks[np.arange(31), exported(run, np.c_[masks, np.zeros(31)].astype("f"))["action"]].all()


@pytest.mark.parametrize(
    ("layout", "estimator", "steps"), [("last", "fitted", 3000), ("first", "fitted", 3000), ("dict", "variational", 40_000)]
)
def test_an_image_is_read_by_convolutions(layout, estimator, steps):
    env = Spot(layout)
    run = fitgrad.train(env, steps=steps, estimator=estimator, quiet=True)
    assert score(run.policy, env, 100) > 0.95 and b"weight.image.0" in (run.out / "policy.safetensors").read_bytes()
    views = [env.reset(seed=seed)[0] for seed in range(9)]
    rows = np.float32([np.r_[view["flag"], view["image"].ravel()] if layout == "dict" else view.ravel() for view in views])
    np.testing.assert_allclose(
        exported(run, rows)["probabilities"], [run.policy.probabilities(view) for view in views], atol=2e-3
    )
    assert list(run.policy.predict(views, deterministic=True)[0]) == [
        run.policy.predict(view, deterministic=True)[0] for view in views
    ]


def test_a_run_with_images_resumes_as_if_it_had_not_stopped():
    whole = fitgrad.train(Spot, steps=1500, quiet=True)
    fitgrad.train(Spot, steps=1500, quiet=True, out="run", callback=lambda record: record["steps"] < 700)
    resumed = fitgrad.train(Spot, resume=True, out="run", quiet=True)
    assert (resumed.out / "policy.safetensors").read_bytes() == (whole.out / "policy.safetensors").read_bytes()
    assert sum(shard.stat().st_size for shard in (whole.out / "checkpoint.replay").iterdir()) < 1500 * (2 * 300 + 200)


def test_predict_takes_whatever_numpy_and_pandas_hold():
    policy, rows = fitgrad.train("CartPole-v1", steps=1000, quiet=True).policy, np.random.default_rng(0).normal(0, 0.1, (200, 4))
    frame, expected = pd.DataFrame(rows, columns=list("abcd")), [policy.predict(row, deterministic=True)[0] for row in rows]
    log = pd.DataFrame(rows[:, ::-1], columns=[f"state_{j}" for j in (3, 2, 1, 0)]).assign(reward=1)
    for batch in (rows, np.asfortranarray(rows), rows.astype(">f8"), rows.astype(object), rows.tolist(), frame, log):
        assert policy.predict(batch, deterministic=True)[0].tolist() == expected
    for one in (frame.iloc[7], log.iloc[7], list(rows[7]), tuple(rows[7]), pd.Series(rows[7])):
        assert policy.predict(one, deterministic=True) == (expected[7], None)
    assert policy.predict(rows[:2], action_mask=[[1, 0], [0, 1]])[0].tolist() == [0, 1] and len(policy.predict(rows[:0])[0]) == 0
    loop = []
    loop.append((loop,))
    for wrong in (rows[0, :3], rows[:, :3], frame[["a"]], [np.nan] * 4, "left", None, loop[0], {"a": object()}):
        with pytest.raises((ValueError, TypeError, RecursionError)):
            policy.predict(wrong)
    with pytest.raises(ValueError, match="mask"):
        policy.predict(rows[0], action_mask=[0, 0])


def test_a_stored_run_of_format_3_acts_as_it_did_and_goes_on():
    shutil.copytree("tests/stored/3/gym-image", "run")
    found = exported(types.SimpleNamespace(out="run"), np.float32([Switches().reset(seed=seed)[0].ravel() for seed in range(5)]))
    np.testing.assert_allclose(
        np.c_[found["probabilities"], found["mean"], found["action"]], np.loadtxt("run/outputs.txt"), atol=1e-3
    )
    assert fitgrad.train(Switches, out="run", resume=True, steps=200, quiet=True).result["resumed_from_steps"] == 100
