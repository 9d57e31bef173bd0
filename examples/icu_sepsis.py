"""Writes ICU-Sepsis as a model file, and its clinicians' policy: `python icu_sepsis.py FOLDER`.

ICU-Sepsis (Choudhary, Gupta and Thomas, 2024; MIT licence) comes from `pip install icu-sepsis`. It is a benchmark estimated
from MIMIC-III, not clinical guidance.
"""

import csv
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

# Death, survival, and the absorbing state that follows them.
ENDS = (713, 714, 715)


def main(folder: Path) -> None:
    data = np.load(str(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")))
    moves, rewards, clinicians = data["tx_mat"][: ENDS[0]], data["r_mat"], data["expert_policy"][: ENDS[0]]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "icu-sepsis.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["state", "action", "next_state", "probability", "terminated", "reward"])
        writer.writerows(["", "", state, chance, 0, 0] for state, chance in enumerate(data["d_0"]) if chance > 0)
        writer.writerows([s, a, t, moves[s, a, t], int(t in ENDS), rewards[s, a, t]] for s, a, t in np.argwhere(moves))
    with open(folder / "clinicians.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["state", "action", "probability"])
        writer.writerows([s, a, chance] for (s, a), chance in np.ndenumerate(clinicians))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
