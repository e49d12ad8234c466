# The RAGEN paper's settings. This is StarPO-S; add algorithm=starpo for its baseline.
defaults:
  - base
  - _self_

model_path: Qwen/Qwen2.5-0.5B-Instruct

trainer:
  experiment_name: paper-sokoban

agent_proxy:
  max_actions_per_turn: 5

es_manager:
  train:
    env_configs:
      tags: [SimpleSokoban]
  val:
    env_groups: 256
    group_size: 1
    env_configs:
      tags: ${es_manager.train.env_configs.tags}
