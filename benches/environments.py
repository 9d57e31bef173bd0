"""Actions of several parts and images: what the defaults reach, and what acting costs."""

import os
from collections.abc import Iterator

from control import ONE_THREAD, chosen, returns_table
from harness import ROOT, figure, measure, packaged, table

GAMES = {"Breakout": 10, "Asterix": 17, "Freeway": 50, "Seaquest": 20, "SpaceInvaders": 44}


def spaces() -> None:
    """`TASKS` chooses among them, as for `control`."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "benches/peers"), os.environ.get("PYTHONPATH", "")])
    tasks = [("gym:simulators:Inventory-v0", 100_000, 1750), ("gym:minigrid:MiniGrid-DoorKey-5x5-v0", 50_000, 0.9)]
    returns_table(chosen([*tasks, ("gym:simulators:Frames-v0", 20_000, None)]), seeds=3)
    returns_table(chosen([(f"gym:arcade:MinAtar/{game}-v1", 1_000_000, goal) for game, goal in GAMES.items()]), seeds=1)


def acting() -> None:
    def rows() -> Iterator[list[str]]:
        for env in ("FrozenLake8x8-v1", "CartPole-v1", "HalfCheetah-v5", "simulators:Inventory-v0", "simulators:Frames-v0"):
            found = measure([packaged(), ROOT / "benches/peers/acting.py", env], ONE_THREAD).result
            yield [f"`{env}`", *(figure(1e6 * found[key]) for key in ("one", "batched", "bare", "overhead"))]

    table(["Environment", "`predict` of one", "Of each in a batch", "A bare step", "What an actor adds"], rows())
