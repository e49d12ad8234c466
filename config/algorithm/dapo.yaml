# @package _global_
# DAPO: a higher clip, a mean over tokens, and no group whose returns are all equal.
algorithm:
  adv_estimator: grpo
  policy_loss: ppo
  norm_adv_by_std_in_grpo: true
  kl_ctrl:
    kl_coef: 0.0

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
  rollout:
    rollout_filter_ratio: 1.0
    rollout_filter_include_zero: false
