"""Logs as companies export them: in any format, with mixed columns, dates and gaps."""

import gzip
import json
import subprocess
import uuid
from decimal import Decimal
from pathlib import Path

import fitgrad
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest


def offers(count=60, seed=0):
    """Three steps a customer. The actions are booleans, and the states have a fraction that singles cannot hold."""
    draw = np.random.default_rng(seed)
    log = pd.DataFrame({"episode": np.repeat(np.arange(count), 3), "state": draw.choice([0.1, 0.7], 3 * count)})
    log["action"] = draw.random(len(log)) < 0.5
    log["reward"] = 1000 * (log.action == (log.state > 0.5)) + draw.integers(0, 8, len(log)) / 4
    return log.assign(terminated=np.arange(len(log)) % 3 == 2)


RULE = pd.DataFrame({"state": [0.1, 0.7], "action": [False, True]})


def worth(data, **options):
    return fitgrad.estimate(data, RULE, discount=0.5, **options).utility


def written(name, write):
    write(name)
    return name


def workbook(log):
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        log.to_excel(book, sheet_name="Data", startrow=3, startcol=1)
    return "log.xlsx"


def parts(log):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, first in enumerate(range(0, len(log), 14)):
        log[first : first + 14][log.columns[:: (-1) ** number]].to_csv(f"parts/part-{number}.csv", index=False)
    return "parts"


def d4rl(log):
    with h5py.File("log.hdf5", "w") as file:
        for name, own in [("observations", "state"), ("actions", "action"), ("rewards", "reward"), ("terminals", "terminated")]:
            file.create_dataset(name, data=log[own].to_numpy(np.float32 if own == "state" else None), compression="gzip")
        file["metadata/algorithm"] = "by hand"
    return "log.hdf5"


def batches(log):
    names = {"episode": "eps_id", "state": "obs", "action": "actions", "reward": "rewards", "terminated": "dones"}
    groups = log.rename(columns=names).groupby(log.index // 7)
    Path("log.json").write_text("\n".join(json.dumps({"type": "SampleBatch"} | rows.to_dict("list")) for _, rows in groups))
    return "log.json"


def spelled(log, separator, spell):
    return written("odd.csv", lambda name: log.assign(reward=log.reward.map(spell)).to_csv(name, sep=separator, index=False))


def with_ids(log, kind, make):
    table = pa.Table.from_pandas(log.drop(columns="episode"))
    return written(
        "ids.parquet",
        lambda name: pq.write_table(table.append_column("episode", pa.array(map(make, log.episode.tolist()), kind)), name),
    )


FORMATS = {
    "gzip": lambda log: written("log.csv.gz", log.to_csv),
    "workbook": workbook,
    "records": lambda log: written("log.json", lambda name: log.to_json(name, orient="records", indent=2)),
    "columns": lambda log: written("log.json", log.to_json),
    "lines": lambda log: written("log.jsonl.gz", lambda name: log.to_json(name, orient="records", lines=True)),
    "batches": batches,
    "feather": lambda log: written("log.feather", log.to_feather),
    "zstd feather": lambda log: written("log.feather", lambda name: pa.feather.write_feather(log, name, compression="zstd")),
    "brotli": lambda log: written("log.parquet", lambda name: log.to_parquet(name, compression="brotli")),
    "singles": lambda log: written("log.parquet", log.astype({"state": "float32", "action": "category"}).to_parquet),
    "partitions": lambda log: written("log", lambda name: log.to_parquet(name, partition_cols=["episode"])),
    "parts": parts,
    "d4rl": d4rl,
    "comment": lambda log: written(
        "log.csv", lambda name: np.savetxt(name, log.astype(float), "%.9g", ",", header=",".join(log))
    ),
    "thousands": lambda log: spelled(log, ",", "{:,}".format),
    "german": lambda log: spelled(log, ";", lambda x: f"{x:,.2f}".translate(str.maketrans(".,", ",."))),
    "unsigned": lambda log: with_ids(log, pa.uint64(), lambda i: 2**63 + i),
    "decimal": lambda log: with_ids(log, pa.decimal128(38, 0), lambda i: Decimal(10**30 + i)),
    "uuid": lambda log: with_ids(log, pa.binary(16), lambda i: uuid.UUID(int=i).bytes),
    "no ids": lambda log: log.drop(columns="episode"),
    "pandas": lambda log: log.astype({"state": "float32"}),
    "polars": pl.from_pandas,
    "lazy": lambda log: pl.from_pandas(log).lazy(),
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_result(kind):
    expected, found = worth(written("clean.csv", offers().to_csv)), worth(FORMATS[kind](offers()))
    assert 1500 < expected.estimate < 2500
    np.testing.assert_allclose([found.estimate, found.std_error], [expected.estimate, expected.std_error], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("log.npz", lambda name: np.savez(name, a=[1]), "ZIP"),
        ("log.pkl", offers().to_pickle, "pickle"),
        ("log.csv.xz", offers().to_csv, "xz"),
        ("log.csv", offers().to_parquet, r"\.parquet"),
        ("log.csv.gz", lambda name: Path(name).write_bytes(gzip.compress(offers().to_csv().encode())[:-20]), "cannot read"),
        ("log.xlsx", offers().assign(reward=["1.250", "1.250,5"] * 90).to_excel, "another decimal mark"),
        ("log.tsv", lambda name: offers().assign(state=1, reward="1,250").to_csv(name, sep="\t"), "thousands separator"),
    ],
)
def test_what_is_not_read_is_named(name, write, words):
    with pytest.raises(ValueError, match=words):
        worth(written(name, write))


def dated(spelling, every="9D"):
    return offers().assign(date=pd.date_range("2021-01-01", periods=180, freq=every).strftime(spelling))


@pytest.mark.parametrize("spelling", ["%F", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%B %d, %Y", "%FT%T+02:00"])
def test_rows_are_put_in_the_order_of_their_dates(spelling):
    assert worth(dated(spelling).sample(frac=1, random_state=0)) == worth(offers())


def test_times_of_any_type_give_the_order():
    log = offers().assign(timestamp=pd.date_range("2021-01-01", periods=180, freq="h"))[::-1]
    zoned = log.assign(timestamp=log.timestamp.dt.tz_localize("Asia/Tokyo"))
    for data in (log, zoned, written("log.parquet", zoned.to_parquet), workbook(log), log.assign(timestamp=log.index * 1e18)):
        assert worth(data) == worth(offers())


def test_an_order_that_cannot_be_told_is_refused():
    log = offers(1).assign(date=["01/03/2024", "01/01/2024", "02/01/2024"])
    with pytest.raises(ValueError, match="day or the month first"):
        worth(log)
    with pytest.raises(ValueError, match="different orders"):
        worth(dated("%F").assign(created_at=dated("%F").date[::-1].to_numpy()))
    with pytest.raises(ValueError, match="step=delivered"):
        worth(offers().assign(delivered=dated("%F").date.sample(frac=1, random_state=0).to_numpy()))
    assert worth(dated("%F", "7h").assign(hour=dated("%H:%M", "7h").date)) == worth(offers())


def test_rows_with_no_episodes_are_decisions_of_their_own_when_asked():
    log = offers()[["state", "action", "reward"]]
    with pytest.raises(ValueError, match="decision of its own"):
        fitgrad.estimate(log)
    found = fitgrad.estimate(log, episodes_end="terminated")
    assert found.episodes == 180 and found.utility.estimate == pytest.approx(log.reward.mean())
    assert found.utility.std_error == pytest.approx(log.reward.std(ddof=0) / 180**0.5)


def customers(count, seed, unit=1.0):
    """A coupon pays in the north, for a high income, and where the income is not known."""
    draw = np.random.default_rng(seed)
    log = pd.DataFrame({"Region": draw.choice(["north", "south", "=west"], count), "member": draw.random(count) < 0.5})
    log["income"] = np.where(draw.random(count) < 0.2, np.nan, draw.integers(10_000, 90_000, count) / unit)
    lift = np.where((log.Region == "north") | ~(log.income * unit < 60_000), 1, -1)
    log["offer"] = draw.choice(["coupon", "none"], count)
    return log.assign(reward=lift * (log.offer == "coupon") + draw.normal(0, 0.5, count), terminated=1), lift


COLUMNS = {"state": ["Region", "member", "income"], "action": "offer"}


def test_mixed_columns_are_learned_in_any_unit_and_predicted_by_name(capfd):
    gains = []
    for unit in (1, 1000):
        run = fitgrad.train(data=customers(2000, 0, unit)[0], column=COLUMNS)
        assert "Region (3 labels), member (2 labels), income (numbers, some missing)" in capfd.readouterr().err
        fresh, lift = customers(4000, 1, unit)
        actions = fitgrad.Policy.load(run.out).predict(fresh[fresh.columns[::-1]])[0]
        gains.append((lift * ((actions == "coupon") - 0.5)).mean())
        assert run.result["improvement"]["lower"] < gains[-1] and gains[-1] > 0.85 * 0.5
    assert run.policy.predict({"region": "north", "member": True, "income": None}, deterministic=True)[0] == "coupon"
    assert run.policy.predict(fresh.iloc[0], deterministic=True)[0] == run.policy.predict(fresh, deterministic=True)[0][0]
    found = fitgrad.estimate(fresh, run.policy, baseline="logged", confidence=0.999).difference
    assert found.lower < gains[-1] < found.upper < found.lower + 0.15
    assert "Across: Region" in (run.out / "report.html").read_text()
    with pytest.raises(ValueError, match="does not know `east`"):
        run.policy.predict(fresh.assign(Region="east"))


def test_categories_alone_make_a_table_that_rules_can_name():
    log, lift = customers(3000, 0)
    columns = {"state": "Region,member", "action": "offer"}
    rule = log[["Region", "member"]].drop_duplicates().assign(offer="none")[["offer", "member", "Region"]]
    as_table = fitgrad.estimate(log, rule, column=columns)
    assert as_table.utility == fitgrad.estimate(log, lambda states: ["none"] * len(states), column=columns).utility
    assert as_table.advice[0]["action"] == "coupon" and "north" in as_table.advice[0]["state"]
    assert as_table.advice[0]["gain"]["estimate"] == pytest.approx(1 / 6, rel=0.2)
    run = fitgrad.train(data=log, column=columns)
    assert (run.out / "policy.csv").exists() and (run.policy.predict(log[log.Region == "north"])[0] == "coupon").mean() > 0.95


@pytest.mark.parametrize(
    ("state", "action", "words"),
    [
        (lambda draw: draw.integers(10**5, size=300), lambda draw: draw.integers(2, size=300), "state (numbers)"),
        (lambda draw: draw.integers(200, size=300), lambda draw: draw.integers(2, size=300), "labels); action"),
        (lambda draw: draw.random(300), lambda draw: draw.integers(-100, 101, 300), "action (numbers)"),
        (
            lambda draw: list(map(str, draw.random((300, 2)))),
            lambda draw: draw.integers(2, size=300),
            "state_0, state_1 (numbers)",
        ),
    ],
)
def test_measurements_are_told_from_labels(state, action, words, capfd):
    draw = np.random.default_rng(0)
    fitgrad.estimate({"state": state(draw), "action": action(draw), "reward": draw.random(300), "terminated": np.ones(300)})
    assert words in capfd.readouterr().err


def test_a_column_can_be_said_to_hold_labels_and_a_stray_word_is_named(capfd):
    log = offers().assign(state=np.arange(180) * 997.5)
    fitgrad.estimate(log, column={"labels": "state"})
    assert "state (180 labels)" in capfd.readouterr().err
    with pytest.raises(ValueError, match="row 8, column `state`: `twelve`"):
        fitgrad.estimate(log.assign(state=log.state.astype(object).where(log.index != 7, "twelve")))


def test_a_policy_knows_its_own_log_in_any_form():
    log = pd.read_csv(fitgrad.collect("Taxi-v4", episodes=120, out="log.csv"))
    run = fitgrad.train(data="log.csv", caution=0)
    other = pd.read_csv(fitgrad.collect("Taxi-v4", episodes=120, seed=1, out="other.csv"))
    for data in (log, log[log.episode % 3 == 0], pd.concat([other, log.assign(episode=log.episode + 500)])):
        with pytest.raises(ValueError, match="trained on episodes of"):
            fitgrad.estimate(data[data.state.isin(log.state)], run.policy)
    line = f"fitgrad estimate --data log.csv --policy {run.out}/policy.csv"
    assert b"trained on episodes of" in subprocess.run(line.split(), capture_output=True).stderr
    run = fitgrad.train(data=offers())
    assert fitgrad.estimate(offers(seed=1), run.policy).utility.estimate > 2000


QUICK = {"offline_rungs": 1, "offline_updates": 10, "least_log_updates": 100, "log_passes": 5}


@pytest.mark.parametrize("state", ["Region", "income"])
def test_an_action_of_several_columns_comes_back_by_name(state):
    log = customers(300, 0)[0].assign(size=lambda log: np.arange(300) % 3 + 1)
    is_table = state == "Region"
    run = fitgrad.train(data=log, column={"state": state, "action": ["offer", "size"]}, learning=None if is_table else QUICK)
    actions = run.policy.predict(log[5:])[0]
    assert (
        list(actions.index) == list(log.index[5:])
        and set(actions.offer) <= {"coupon", "none"}
        and set(actions["size"]) <= {1, 2, 3}
    )
    assert set(run.policy.predict(log.iloc[0])[0]) == {"offer", "size"} and (run.out / "policy.csv").exists() == is_table


def test_a_dose_is_a_whole_number_and_a_function_can_give_one():
    draw = np.random.default_rng(0)
    log = pd.DataFrame({"weight": draw.uniform(40, 120, 1500), "action": draw.integers(201, size=1500), "terminated": True})
    log["reward"] = -(((log.action - log.weight) / 100) ** 2)
    found = fitgrad.estimate(log, lambda states: states.weight.round() + 30, column={"state": "weight"}).utility
    assert found.lower < -0.09 < found.upper < found.lower + 0.02
    doses = fitgrad.train(data=log, column={"state": "weight"}, learning=QUICK).policy.predict(log)[0]
    assert doses.shape == (1500,) and doses.dtype == np.int64 and 0 <= doses.min() <= doses.max() <= 200
