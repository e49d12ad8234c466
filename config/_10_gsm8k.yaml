defaults:
  - base
  - _self_

trainer:
  experiment_name: gsm8k

actor_rollout_ref:
  rollout:
    response_length: 512

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [GSM8K]
  val:
    env_configs:
      tags: [GSM8K]
