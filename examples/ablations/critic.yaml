# ragen sweep examples/ablations/critic.yaml --parallel 2
name: critic
hypothesis: On FrozenLake, a group's mean return is as good a baseline as a learned critic.
base: tiny
seeds: [1, 2]
metrics: [val-env/FrozenLake/success, actor/entropy]

overrides:
  trainer.save_freq: 20  # so that a killed job loses few steps

runs:
  grpo:
    algorithm.adv_estimator: grpo
  ppo:
    description: GAE, with a critic as large as the actor
    overrides:
      algorithm.adv_estimator: gae
