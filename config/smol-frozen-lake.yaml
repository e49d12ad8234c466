# SmolLM2 learns FrozenLake with its default slip, by RL alone and on two CPU cores.
defaults:
  - base
  - _self_

model_path: HuggingFaceTB/SmolLM2-135M-Instruct
ppo_mini_batch_size: 48
micro_token_budget: 1536

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: false
    # The prompt is three lines: goal, holes, player. The line that changes comes last, so a group shares the others.
    # The board's size never varies, and the start has no bearing on the next move.
    custom_chat_template: >-
      {% for line in messages[-1].content.splitlines() | sort if not line.startswith(('Board', 'Start')) %}{{ line ~ '\n' }}{% endfor %}
  actor:
    entropy_coeff: 0.02
    optim:
      lr: 4e-5
      lr_warmup_steps: 3
      warmup_style: cosine
      min_lr_ratio: 0.25
  rollout:
    response_length: 16
    rollout_filter_ratio: 1.0

algorithm:
  adv_estimator: gigpo
  high_level_gamma: 0.6
  step_advantage_weight: 3.0
  norm_adv_by_std_in_grpo: false

trainer:
  experiment_name: smol-frozen-lake-${timestamp:}
  total_training_steps: 40
  test_freq: 20

agent_proxy:
  max_turn: 10
  max_actions_per_turn: 1
  enable_think: false
  constrain_actions: true
  without_history: true

es_manager:
  train:
    env_groups: 16
    group_size: 24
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
