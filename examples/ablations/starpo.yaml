# ragen sweep examples/ablations/starpo.yaml --parallel 2
name: starpo
hypothesis: As in the RAGEN paper, StarPO-S beats StarPO, PPO beats GRPO, and keeping fewer groups helps.
base: tiny-frozen-lake
seeds: [0, 1, 2]
metrics: [val-env/FrozenLake/success, actor/entropy]

overrides:
  ppo_mini_batch_size: 32
  algorithm.norm_adv_by_std_in_grpo: true
  algorithm.high_level_gamma: 0.95  # these two undo what the base sets for GiGPO
  algorithm.step_advantage_weight: 1.0
  trainer.total_training_steps: 200
  trainer.test_freq: 20
  trainer.save_episodes_freq: 0
  trainer.launcher: inline

runs:
  ppo: [algorithm=starpo]
  ppo-s-100: [algorithm=starpo_s, actor_rollout_ref.rollout.rollout_filter_ratio=1]
  ppo-s-75: [algorithm=starpo_s, actor_rollout_ref.rollout.rollout_filter_ratio=0.75]
  ppo-s-50: [algorithm=starpo_s, actor_rollout_ref.rollout.rollout_filter_ratio=0.5]
  ppo-s-25: [algorithm=starpo_s]
  grpo: [algorithm=starpo, algorithm.adv_estimator=grpo]
  grpo-s-100: [algorithm=starpo_s, algorithm.adv_estimator=grpo, actor_rollout_ref.rollout.rollout_filter_ratio=1]
  grpo-s-50: [algorithm=starpo_s, algorithm.adv_estimator=grpo, actor_rollout_ref.rollout.rollout_filter_ratio=0.5]
  grpo-s-25: [algorithm=starpo_s, algorithm.adv_estimator=grpo]
