"""Records an environment's first episode."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ._spaces import Unsupported

# A GIF is held in memory until it is written.
MOST_GIF_FRAMES = 1000


class Recorder:
    """Stands in for an environment's `reset`, `step` and `close`."""

    def __init__(self, path: str, env: Any, reset: Callable[..., Any], step: Callable[[Any], Any], close: Callable[[], Any]):
        self._env, self._reset, self._step, self._close = env, reset, step, close
        self._episodes = self._frames = 0
        self._is_gif, rate = Path(path).suffix.lower() == ".gif", env.metadata.get("render_fps") or 30
        if not self._is_gif and Path(path).suffix.lower() != ".mp4":
            raise Unsupported(f"--video {path} must end in .mp4 or .gif")
        if env.render_mode != "rgb_array":
            raise Unsupported('--video needs an environment that renders, with render_mode="rgb_array"')
        try:
            import imageio.v2 as imageio

            options = {"duration": 1000 / rate, "loop": 0} if self._is_gif else {"fps": rate, "macro_block_size": 2}
            self._writer = imageio.get_writer(path, **options)
        except (ImportError, ValueError) as error:
            raise Unsupported('--video needs `pip install "imageio[ffmpeg]"`') from error
        except OSError as error:
            raise Unsupported(f"--video {path}: {error}") from error

    def _shoot(self) -> None:
        if self._episodes == 1 and not (self._is_gif and self._frames >= MOST_GIF_FRAMES):
            self._writer.append_data(np.array(self._env.render(), np.uint8))
            self._frames += 1

    def reset(self, seed: int) -> Any:
        answer = self._reset(seed=seed)
        self._episodes += 1
        self._shoot()
        return answer

    def step(self, action: Any) -> Any:
        answer = self._step(action)
        self._shoot()
        return answer

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._close()
