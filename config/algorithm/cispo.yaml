# @package _global_
# CISPO: the importance weight is clipped, above only, and every token keeps its gradient.
algorithm:
  adv_estimator: grpo
  policy_loss: cispo
  norm_adv_by_std_in_grpo: true
  kl_ctrl:
    kl_coef: 0.0

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
    clip_ratio_low: 1.0
    clip_ratio_high: 0.2
  rollout:
    rollout_filter_ratio: 1.0
