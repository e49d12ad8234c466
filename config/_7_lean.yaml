defaults:
  - base
  - _self_

trainer:
  experiment_name: lean

actor_rollout_ref:
  rollout:
    max_model_len: 8096
    response_length: 512

agent_proxy:
  max_turn: 15
  max_actions_per_turn: 4
  max_context_window: 5

es_manager:
  train:
    env_configs:
      tags: [Lean]
  val:
    env_configs:
      tags: [Lean]
