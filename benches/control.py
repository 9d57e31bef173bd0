"""The fitted learner on learned features: what it reaches with the defaults, and what a step costs."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import ROOT, Measured, figure, measure, packaged, python_with, table, train

# Longer runs than the suite's: the environment, the steps, and the return to reach.
TASKS = [
    ("gym:HalfCheetah-v5", 300_000, 9500),
    ("gym:Hopper-v5", 300_000, 3300),
    ("gym:Walker2d-v5", 300_000, 4600),
    ("gym:Ant-v5", 300_000, 4500),
]
ONE_THREAD = {"RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


Task = tuple[str, int, float | None]


def chosen(tasks: Sequence[Task]) -> list[Task]:
    """`TASKS` in the environment keeps those whose names contain one of its words."""
    return [task for task in tasks if any(word in task[0] for word in os.environ.get("TASKS", "-").split())]


def control() -> None:
    returns_table(chosen(TASKS), seeds=3)


def returns_table(tasks: Sequence[Task], seeds: int) -> None:
    """Runs go side by side, one to a core."""

    def run(job: tuple[str, int, int]) -> Measured:
        env, steps, seed = job
        # With no discount, an episode that has no time limit is still played to its end.
        episodes = 100 if steps <= 100_000 else 20 if seeds > 1 else 30
        return train(f"--env {env} --steps {steps} --seed {seed}", f"--env {env} --episodes {episodes} --discount 1", ONE_THREAD)

    def rows(runs: Iterator[Measured]) -> Iterator[list[str]]:
        for env, steps, goal in tasks:
            own = [next(runs) for _ in range(seeds)]
            returns = [run.result["evaluation"]["mean_return"] for run in own]
            listed = "; ".join(map(figure, returns))
            cpu, memory = median(run.cpu for run in own), max(run.megabytes for run in own)
            yield [
                f"`{env}`",
                figure(steps),
                figure(goal) if goal else "",
                figure(median(returns)),
                listed,
                *map(figure, (cpu, memory)),
            ]

    packaged()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = pool.map(run, [(env, steps, seed) for env, steps, _ in tasks for seed in range(seeds)])
        table(["Task", "Steps", "Goal", "Median", "Each seed", "CPU s", "MB"], rows(runs))


def cost() -> None:
    """RLtools uses the system's BLAS, so install OpenBLAS first (Debian's libopenblas-dev)."""
    steps, peer = 50_000, [python_with("rltools"), ROOT / "benches/peers/rltools_sac.py", "HalfCheetah-v5"]
    options = f"--env gym:HalfCheetah-v5 --steps {steps}"

    def rows() -> Iterator[list[str]]:
        for name, env in [("The widest", {}), ("AVX2", {"FITGRAD_AVX2": "1", "OPENBLAS_CORETYPE": "Haswell"})]:
            standard, small = (measure([*peer, *size], env | ONE_THREAD).result for size in [(256, 256, 1000), (64, 100, 10_000)])
            one, two = (train(options, env=env | {"RAYON_NUM_THREADS": threads}) for threads in "12")
            assert one.result["checksum"] == two.result["checksum"], "the policy depends on the number of threads"
            learning = [sum(line["update_seconds"] for line in run.result["history"]) for run in (one, two)]
            costs = [figure(1000 * seconds) for seconds in (one.cpu / steps, two.cpu / steps, standard, small)]
            yield [name, *costs, figure(standard * steps / two.cpu), f"{learning[0] / learning[1]:.2f}"]

    header = ["Instructions", "fitgrad, one thread", "Two threads", "RLtools 2×256", "RLtools 2×64", "2×256 over two threads"]
    table([*header, "The learner's speed-up"], rows())


def parallel() -> None:
    """The steps that Hopper needs until fresh episodes show 3,000, by the episodes in flight."""

    def rows() -> Iterator[list[str]]:
        for lanes in ("1", "16", "200 --prefer time"):
            options = f"--env gym:Hopper-v5 --steps 300000 --target-return 3000 --actors 1 --parallel {lanes}"
            runs = [train(f"{options} --seed {seed}") for seed in range(3)]
            steps = [figure(run.result["steps"]) if run.result["stopped"] == "target" else "not reached" for run in runs]
            yield [lanes, "; ".join(steps), "; ".join(figure(run.wall / run.cpu) for run in runs)]

    table(["In flight", "Steps, for each seed", "Wall time over CPU time"], rows())
