"""Stable-Baselines3's PPO on CartPole with RL Zoo's tuned settings, until the sampled policy scores 475. Scoring is free."""

import json
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

imported, totals, rates = time.process_time(), [], []
torch.set_num_threads(1)
for seed in range(5):
    env, judge = make_vec_env("CartPole-v1", 8, seed), make_vec_env("CartPole-v1", 20, seed + 100)
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20, "learning_rate": 1e-3}
    model, total = PPO("MlpPolicy", env, seed=seed, device="cpu", **settings), 0.0
    while evaluate_policy(model, judge, 20, deterministic=False)[0] < 475 and model.num_timesteps < 100_000:
        started = time.process_time()
        model.learn(2048, reset_num_timesteps=False)
        total += time.process_time() - started
    totals.append(total)
    rates.append(model.num_timesteps / total)
print(json.dumps({"values": totals, "rates": rates, "import": imported}))
