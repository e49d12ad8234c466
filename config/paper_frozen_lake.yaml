# The RAGEN paper's lake has more holes than our default, and two moves in three slip.
defaults:
  - paper_sokoban
  - _self_

trainer:
  experiment_name: paper-frozen-lake

custom_envs:
  FrozenLake:
    env_config: {p: 0.8, success_rate: 0.3333333333333333}

es_manager:
  train:
    env_configs:
      tags: [FrozenLake]
