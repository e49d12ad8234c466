# The base preset with LoRA adapters on the actor and the critic, at ten times the learning rates.
defaults:
  - base
  - _self_

lora:
  rank: 64

actor_rollout_ref:
  actor:
    optim:
      lr: 1e-5

critic:
  optim:
    lr: 1e-4

trainer:
  experiment_name: sokoban-lora
