defaults:
  - base
  - _self_

trainer:
  experiment_name: reasoning_gym

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [ReasoningGym]
  val:
    env_configs:
      tags: [ReasoningGym]
