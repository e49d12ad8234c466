# The model of `tiny` learns FrozenLake with its default slip, from random weights and by RL alone.
defaults:
  - tiny
  - _self_

algorithm:
  # An agent that wanders meets the same board again and again, and GiGPO compares what it did each time.
  adv_estimator: gigpo

trainer:
  experiment_name: tiny-frozen-lake-${timestamp:}
  total_training_steps: 600
  test_freq: 50

custom_envs:
  FrozenLake:
    env_config: {is_slippery: true}
