defaults:
  - base
  - _self_

trainer:
  experiment_name: sudoku-main

# Sized for every Sudoku tag: the largest has 150 actions, and a prompt of over 1,000 tokens.
actor_rollout_ref:
  rollout:
    max_model_len: 5120

agent_proxy:
  max_turn: 20
  max_actions_per_turn: 8
  max_context_window: 2

es_manager:
  train:
    env_configs:
      tags: [SimpleSudoku]
  val:
    env_configs:
      tags: [SimpleSudoku]
