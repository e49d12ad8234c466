# The recipe of `tiny-frozen-lake` learns SimpleSokoban, from random weights and by RL alone.
defaults:
  - tiny-frozen-lake
  - _self_

actor_rollout_ref:
  actor:
    entropy_coeff: 0.3  # a win pays 10 here, not 1
    optim:
      lr: 1e-3

trainer:
  experiment_name: tiny-sokoban-${timestamp:}

es_manager:
  train:
    env_configs:
      tags: [SimpleSokoban]
  val:
    env_configs:
      tags: [SimpleSokoban]
