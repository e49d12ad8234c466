# python train.py --config-name examples/guess_number.yaml
defaults:
  - tiny
  - _self_

custom_envs:
  GuessNumber:
    env_type: examples/guess_number.py:GuessNumberEnv
    max_actions_per_traj: 5
    env_config: {highest: 20}

trainer:
  experiment_name: guess-number-${timestamp:}

es_manager:
  train:
    env_configs:
      tags: [GuessNumber]
  val:
    env_configs:
      tags: [GuessNumber]
