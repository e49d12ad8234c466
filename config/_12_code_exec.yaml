defaults:
  - base
  - _self_

trainer:
  experiment_name: code_exec

actor_rollout_ref:
  rollout:
    response_length: 512  # the tag's max_tokens; raise both for APPS

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [CodeExec]
  val:
    env_configs:
      tags: [CodeExec]
