"""Sample Factory's steps a second on `Sleepy-v0`, once it has started: `sample_factory_work.py WORKERS PAUSE SECONDS`.

Each worker has one simulator, as an actor does. All else is at its defaults, but for a small network and a batch that suits so few.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from sleepy import Sleepy

# It decorates a few small functions with TorchScript, which PyTorch has since dropped.
vars(torch.jit).setdefault("script", lambda function: function)


class Counted(Sleepy):
    """Writes down the time of each step."""

    def step(self, action: int) -> Any:
        with open(Path(os.environ["STEPS_FOLDER"], "times"), "a") as times:
            print(time.time(), file=times)
        return super().step(action)


def make(*_: Any, **__: Any) -> Counted:
    return Counted(float(os.environ["PAUSE"]))


if __name__ == "__main__":
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import run_rl

    workers, os.environ["PAUSE"], seconds = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPS_FOLDER"] = folder
        register_env("sleepy", make)
        options = (
            f"--env=sleepy --device=cpu --num_workers={workers} --num_envs_per_worker=1 --worker_num_splits=1 --use_rnn=False"
        )
        options += (
            f" --encoder_mlp_layers 64 64 --batch_size=256 --train_dir={folder} --train_for_seconds={float(seconds) + 10:.0f}"
        )
        run_rl(parse_full_cfg(parse_sf_args(options.split())[0], options.split()))
        times = sorted(map(float, Path(folder, "times").read_text().split()))
    print(json.dumps(sum(times[-1] - 2 - float(seconds) < one <= times[-1] - 2 for one in times) / float(seconds)))
