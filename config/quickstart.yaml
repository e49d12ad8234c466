# A real 135M model learns to prefer the risky arm of a bandit, in a few minutes on two CPU cores.
defaults:
  - base
  - _self_

model_path: HuggingFaceTB/SmolLM2-135M-Instruct
ppo_mini_batch_size: 512
micro_token_budget: 1024

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: selective
  actor:
    # Without this the model soon stops trying the arms that it disliked at first.
    entropy_coeff: 0.04
    optim:
      lr: 1e-5
  rollout:
    rollout_filter_ratio: 1.0

algorithm:
  adv_estimator: grpo
  # Dividing by the group's spread would shrink the rare large payouts that make the risky arm the better one.
  norm_adv_by_std_in_grpo: false

trainer:
  experiment_name: quickstart-${timestamp:}
  total_training_steps: 30

agent_proxy:
  max_turn: 1
  max_actions_per_turn: 1
  enable_think: false
  constrain_actions: true

es_manager:
  train:
    env_groups: 16
    group_size: 32
    env_configs:
      tags: [Bandit]
  val:
    env_groups: 128
    group_size: 4
    env_configs:
      tags: [Bandit, BanditTest]

ctx_manager:
  prompts:
    system: You are an agent.
    task: "{instruction}"
    turn: "{state}"
