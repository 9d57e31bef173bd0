"""Sample Factory's steps a second on `Sleepy-v0`, once it has started: `sample_factory_work.py WORKERS PAUSE SECONDS`.

Each worker has one simulator, as an actor does. All else is at its defaults, but for a small network and a batch that suits so few.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import threading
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


def report(times: Path, seconds: float) -> None:
    """Counts the steps of `seconds`, from five seconds after the first, and ends the run."""
    while not times.exists():
        time.sleep(0.1)
    start = time.time() + 5
    time.sleep(5 + seconds)
    for child in multiprocessing.active_children():
        child.kill()
    print(json.dumps(sum(start < float(one) <= start + seconds for one in times.read_text().split()) / seconds), flush=True)
    os._exit(0)


if __name__ == "__main__":
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import run_rl

    workers, os.environ["PAUSE"], seconds = sys.argv[1:]
    folder = os.environ["STEPS_FOLDER"] = tempfile.mkdtemp()
    threading.Thread(target=report, args=(Path(folder, "times"), float(seconds)), daemon=True).start()
    register_env("sleepy", make)
    options = f"--env=sleepy --device=cpu --num_workers={workers} --num_envs_per_worker=1 --worker_num_splits=1 --use_rnn=False"
    options += f" --encoder_mlp_layers 64 64 --batch_size=256 --train_dir={folder} --decorrelate_envs_on_one_worker=False"
    run_rl(parse_full_cfg(parse_sf_args(options.split())[0], options.split()))
