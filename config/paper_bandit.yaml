# The RAGEN paper's safe arm pays 0.15.
defaults:
  - paper_sokoban
  - _self_

trainer:
  experiment_name: paper-bandit

custom_envs:
  Bandit:
    env_config: {lo_arm_score: 0.15}

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [Bandit]
