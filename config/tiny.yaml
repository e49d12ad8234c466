# A small model learns FrozenLake from random weights, in a few minutes on a CPU. Nothing is downloaded.
defaults:
  - base
  - _self_

model_path: random:qwen2
ppo_mini_batch_size: 128
micro_token_budget: 8192

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: false
    random_shape:
      num_hidden_layers: 3
      hidden_size: 64
      intermediate_size: 128
      num_attention_heads: 4
      num_key_value_heads: 4
      # A low base makes neighbouring cells of a board easy to tell apart.
      rope_parameters: {rope_type: default, rope_theta: 100.0}
  actor:
    entropy_coeff: 0.02
    optim:
      lr: 1e-3
  rollout:
    response_length: 32
    rollout_filter_ratio: 1.0

critic:
  optim:
    lr: 1e-3

algorithm:
  adv_estimator: grpo
  norm_adv_by_std_in_grpo: false

trainer:
  experiment_name: tiny-${timestamp:}
  total_training_steps: 200
  test_freq: 20

agent_proxy:
  max_turn: 10
  max_actions_per_turn: 1
  enable_think: false
  constrain_actions: true
  without_history: true

es_manager:
  train:
    # Learning starts once the model has seen enough different maps, so many small groups beat a few large ones.
    env_groups: 32
    group_size: 8
    env_configs:
      tags: [FrozenLake]
  val:
    env_groups: 256
    group_size: 1
    env_configs:
      tags: [FrozenLake]

custom_envs:
  FrozenLake:
    env_config: {is_slippery: false}

# The model knows no language, so it is shown the board alone.
ctx_manager:
  prompts:
    system: ""
    task: ""
    turn: "{state}"
