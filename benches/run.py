"""Prints the measured tables of the docs: `python3 benches/run.py [SECTION ...]`. Peers are installed under target/bench."""

import argparse
import subprocess

import control
import environments
import growth
import hosted
import race
import samples
import shadow
import speed
from harness import ROOT, WORK

PARTS = [
    race.race,
    speed.peers,
    speed.q_learning,
    samples.tables,
    samples.utilities,
    samples.bound,
    control.control,
    control.cost,
]
PARTS += [environments.spaces, environments.acting, shadow.goals, shadow.goal_costs, growth.decisions, growth.locomotion]
PARTS += [
    control.parallel,
    growth.growth,
    growth.logs,
    hosted.gymnasium,
    hosted.scaling,
    hosted.sample_factory,
    hosted.crowd,
    hosted.saturation,
]
SECTIONS = {part.__name__: part for part in [*PARTS, hosted.churn]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    chosen = parser.parse_args().sections or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; there are: {', '.join(SECTIONS)}")
    WORK.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    for name in chosen:
        print(f"\n## {name}", flush=True)
        SECTIONS[name]()
