# SmolLM2 imitates the solver. To go on with RL from there:
#   python train.py --config-name smol-frozen-lake model_path=results/smol-frozen-lake-sft/global_step_30/actor
defaults:
  - smol-frozen-lake
  - _self_

ppo_mini_batch_size: 4

sft:
  source: solver

actor_rollout_ref:
  actor:
    optim:
      lr: 4e-5

trainer:
  experiment_name: smol-frozen-lake-sft
  total_training_steps: 30
  test_freq: 30

es_manager:
  train:
    env_groups: 32
    group_size: 1
