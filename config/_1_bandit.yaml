defaults:
  - base
  - _self_

trainer:
  experiment_name: bandit-base

actor_rollout_ref:
  rollout:
    response_length: 500

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [Bandit]
  val:
    env_groups: 48  # room for all 24 and 16 tasks
    env_configs:
      tags: [Bandit, BanditTest]
