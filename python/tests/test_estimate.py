import base64
import json
import pickle
import warnings

import fitgrad
import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

LOG, POLICY = "tests/reference/logs/garnet.csv", "tests/reference/policies/garnet.csv"


@pytest.fixture
def expected(scratch):
    return json.loads((scratch / "tests/reference/expected.json").read_text())["fitted"]


def test_frames_arrays_and_paths_agree_with_the_reference(expected):
    frame = pd.read_csv(LOG)
    arrays = {name: frame[name].to_numpy() for name in frame}
    for data in [LOG, frame, frame.set_index("episode"), frame.astype("string"), arrays, frame.to_records()]:
        found = fitgrad.estimate(data, pd.read_csv(POLICY), discount=0.9)
        np.testing.assert_allclose(found.gradient.estimate, expected[0]["gradient"], atol=1e-8)


def test_a_bad_cell_is_named():
    frame = pd.read_csv(LOG)
    frame.loc[4, "reward"] = np.nan
    with pytest.raises(ValueError, match="row 5, column `reward`"):
        fitgrad.estimate(frame, POLICY)


def test_scikit_learns_ridge_gives_the_linear_answer(expected):
    options = {"features": "tests/reference/features/garnet.csv", "discount": 1, "horizon": 6, "per_step": True}
    found = fitgrad.estimate(LOG, POLICY, regressor=Ridge(0.5, fit_intercept=False), **options)
    np.testing.assert_allclose(found.gradient.estimate, expected[5]["gradient"], atol=1e-8)


def test_trees_give_the_tabular_answer_with_bootstrap_errors():
    options = {"discount": 0.9, "horizon": 5}
    found = fitgrad.estimate(LOG, POLICY, regressor=ExtraTreesRegressor(2, random_state=0), bootstrap=10, **options)
    tabular = fitgrad.estimate(LOG, POLICY, **options)
    np.testing.assert_allclose(found.gradient.estimate, tabular.gradient.estimate, atol=1e-8)
    assert 0.4 < found.utility.std_error / tabular.utility.std_error < 2


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1", "Pendulum-v1"])
def test_minari_folders_read_as_minari_loads_them(name, storage, scratch, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(scratch))
    env, episodes = gymnasium.make(name), []
    env.action_space.seed(0)
    for seed in range(12):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            action = env.action_space.sample()
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        if isinstance(observation, tuple):
            observations = tuple(map(list, zip(*observations, strict=True)))
        columns = zip(["actions", "rewards", "terminations", "truncations"], map(list, zip(*steps, strict=True)), strict=True)
        episodes.append(minari.data_collector.EpisodeBuffer(observations=observations, infos={}, **dict(columns)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = minari.create_dataset_from_buffers("made-v0", episodes, env, data_format=storage)
    policy = fitgrad.train(f"gym:{name}", steps=1).policy
    ours, theirs = (
        fitgrad.estimate(data, policy, discount=0.5, range={"reward": (-1, 1)}) for data in (scratch / "made-v0", dataset)
    )
    assert (ours.steps, ours.utility) == (dataset.total_steps, theirs.utility)
    np.testing.assert_array_equal(ours.gradient.estimate, theirs.gradient.estimate)


def test_rllibs_columns_are_read_and_its_pickles_are_refused():
    log = pd.read_csv(fitgrad.collect("CartPole-v1", episodes=30, out="log.csv"), float_precision="round_trip")
    policy = fitgrad.train("CartPole-v1", steps=1).policy
    theirs = pd.DataFrame({"eps_id": log.episode.map("e{:02}".format), "actions": log.action, "rewards": log.reward})
    theirs["terminateds"], theirs["truncateds"] = log.terminated == 1, log.truncated == 1
    theirs["obs"], theirs["new_obs"] = (list(log.filter(regex=f"^{name}_").to_numpy()) for name in ("state", "next_state"))
    theirs.to_parquet("rllib.parquet")
    assert len({fitgrad.estimate(data, policy, discount=0.9).utility for data in (log, theirs, "rllib.parquet")}) == 1
    for pack in (pickle.dumps, lambda row: base64.b64encode(b"\x04\x22\x4d\x18" + pickle.dumps(row)).decode()):
        theirs.assign(obs=theirs.obs.map(pack), new_obs=theirs.new_obs.map(pack)).to_parquet("pickled.parquet")
        with pytest.raises(ValueError, match="output_compress_columns"):
            fitgrad.estimate("pickled.parquet", policy)


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(("shape", "noise"), [((32, 40), 0), ((32, 40), 30), ((32, 32, 3), 30)])
def test_minaris_jpeg_images_are_read_as_minari_decodes_them(shape, noise, storage, scratch, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(scratch))
    draw, pictures = np.random.default_rng(0), gymnasium.spaces.Box(0, 255, shape, np.uint8)
    ends = {"terminations": [False, False], "truncations": [False, True]}
    frames = [(100 + noise * draw.random((3, *shape))).astype(np.uint8) for _ in range(4)]
    episodes = [
        minari.data_collector.EpisodeBuffer(observations=list(own), actions=[0, 1], rewards=[1, 1], **ends) for own in frames
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        spaces = {"observation_space": pictures, "action_space": gymnasium.spaces.Discrete(2)}
        dataset = minari.create_dataset_from_buffers("pictures-v0", episodes, data_format=storage, **spaces)

    def rule(states):
        raise LookupError(states.to_numpy())

    with pytest.raises(LookupError) as shown:
        fitgrad.estimate(scratch / "pictures-v0", rule)
    expected = np.concatenate([episode.observations.reshape(3, -1) for episode in dataset.iterate_episodes()])
    # Decoders round, and interpolate colour, a little differently.
    np.testing.assert_allclose(shown.value.args[0], expected, atol=4)
