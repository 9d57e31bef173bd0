"""Draws learning curves: `curves.py CURVES.json TITLE OUT.svg`. The file has, for each learner, each seed's CPU seconds and returns."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
for colour, (learner, curves) in enumerate(json.loads(Path(sys.argv[1]).read_text()).items()):
    for seed, curve in enumerate(curves):
        seconds, returns = np.transpose(curve)
        axes.plot(seconds / 60, returns, color=f"C{colour}", linewidth=1.2, label=None if seed else learner)
axes.set(title=sys.argv[2], xlabel="CPU minutes", ylabel="Return", xlim=(0, None))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower right")
figure.savefig(sys.argv[3], metadata={"Date": None, "Creator": None})
