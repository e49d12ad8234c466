# SmolLM2 learns FrozenLake with its default slip, on two CPU cores. Warm it up first:
#   python train.py --config-name smol-frozen-lake-sft
#   python train.py --config-name smol-frozen-lake model_path=results/smol-frozen-lake-sft/global_step_30/actor
defaults:
  - base
  - _self_

model_path: HuggingFaceTB/SmolLM2-135M-Instruct
ppo_mini_batch_size: 16
micro_token_budget: 1536

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: selective
    # Role markers would be a fifth of the tokens that are not shared.
    custom_chat_template: "{{ messages[-1].content ~ '\\n' }}"
  actor:
    entropy_coeff: 0.05
    optim:
      lr: 2e-5
  rollout:
    response_length: 16
    rollout_filter_ratio: 1.0

algorithm:
  adv_estimator: gigpo
  high_level_gamma: 0.8
  step_advantage_weight: 3.0
  norm_adv_by_std_in_grpo: false

trainer:
  experiment_name: smol-frozen-lake-${timestamp:}
  total_training_steps: 30
  test_freq: 15

agent_proxy:
  max_turn: 10
  max_actions_per_turn: 1
  enable_think: false
  constrain_actions: true
  without_history: true

es_manager:
  train:
    env_groups: 16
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
    # The tokenizer merges a row's cells, so a grid would hide from the model where things are.
    env_config: {observation_format: coord}

ctx_manager:
  prompts:
    system: ""
    task: ""
    turn: "{state}"
