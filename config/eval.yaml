# Evaluates a model or checkpoint on the validation tasks; nothing is trained.
defaults:
  - base
  - _self_

actor_rollout_ref:
  rollout:
    gpu_memory_utilization: 0.9
