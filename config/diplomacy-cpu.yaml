# Diplomacy at a size for two CPU cores: a 135M model, one year, the compact observation and no analysis.
defaults:
  - _16_diplomacy
  - _self_

model_path: HuggingFaceTB/SmolLM2-135M-Instruct
micro_token_budget: 3072
ppo_mini_batch_size: 8

lora:
  rank: 8
  alpha: 16

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: selective
  actor:
    optim:
      lr: 1e-4
  rollout:
    max_model_len: 2048
    response_length: 256

trainer:
  experiment_name: diplomacy-cpu-${timestamp:}
  total_training_steps: 4
  val_before_train: false

es_manager:
  train:
    env_groups: 2
    group_size: 4
  val:
    env_groups: 7

custom_envs:
  Diplomacy:
    warm_up: [0, 0]
    env_config: {horizon: 1, observation: compact, analysis_tokens: 0}

league:
  players: ["bot:random", "bot:coordinated", "bot:dumbbot"]
  admit_every: 1
  shares: {self_play: 0.0, checkpoints: 0.25, fixed: 0.75}
  matches:
    opponents: ["bot:random"]
