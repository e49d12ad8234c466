defaults:
  - base
  - _self_

trainer:
  experiment_name: metamathqa

# Turns are retries. They happen once custom_envs.MetamathQA.max_actions_per_traj is above 1.
agent_proxy:
  max_turn: 5
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [MetamathQA]
  val:
    env_configs:
      tags: [MetamathQA]
