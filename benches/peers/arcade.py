"""Registers MinAtar's games, for `gym:arcade:MinAtar/Breakout-v1`."""

import minatar.gym

minatar.gym.register_envs()
