defaults:
  - base
  - _self_

trainer:
  experiment_name: spatial

actor_rollout_ref:
  rollout:
    response_length: 512
    max_model_len: 4096

agent_proxy:
  max_turn: 12  # ten steps of exploring, the answer, and one reply with no action
  max_actions_per_turn: 1  # an action is already a list of moves
  max_context_window: 2  # each observation repeats all that has been seen

es_manager:
  train:
    env_configs:
      tags: [Spatial]
  val:
    env_configs:
      tags: [Spatial]
