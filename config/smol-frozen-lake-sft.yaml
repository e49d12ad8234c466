# The warm start for `smol-frozen-lake`: SmolLM2 imitates the solver.
defaults:
  - smol-frozen-lake
  - _self_

ppo_mini_batch_size: 4

sft:
  source: solver

actor_rollout_ref:
  actor:
    optim:
      lr: 4e-5

trainer:
  experiment_name: smol-frozen-lake-sft
  total_training_steps: 30
  test_freq: 30

es_manager:
  train:
    env_groups: 32
    group_size: 1
