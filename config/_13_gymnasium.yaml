defaults:
  - base
  - _self_

trainer:
  experiment_name: gymnasium

actor_rollout_ref:
  rollout:
    response_length: 200
    max_model_len: 4096

agent_proxy:
  max_turn: 10
  max_actions_per_turn: 4

es_manager:
  format_penalty: -4  # as much as a turn of driving, or saying nothing would pay better than trying
  train:
    env_configs:
      tags: [Taxi]
  val:
    env_configs:
      tags: [Taxi]
