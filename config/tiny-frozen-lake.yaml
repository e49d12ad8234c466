# A model smaller than that of `tiny` learns FrozenLake with its default slip, from random weights and by RL alone.
defaults:
  - tiny
  - _self_

ppo_mini_batch_size: 64

actor_rollout_ref:
  model:
    random_shape:
      num_hidden_layers: 2
      # With the usual 0.02, attention starts out even, and learning starts later.
      initializer_range: 0.1
  actor:
    entropy_coeff: 0.05
    optim:
      lr: 5e-4

algorithm:
  # An agent that wanders meets the same board again and again, and GiGPO compares what it did each time.
  adv_estimator: gigpo
  high_level_gamma: 0.8
  step_advantage_weight: 3.0

trainer:
  experiment_name: tiny-frozen-lake-${timestamp:}
  total_training_steps: 400
  test_freq: 50

custom_envs:
  FrozenLake:
    env_config: {is_slippery: true}
