# @package _global_
# StarPO-S: the quarter of the groups with the widest spread of returns, no KL, and a higher clip.
algorithm:
  adv_estimator: gae
  policy_loss: ppo
  kl_ctrl:
    kl_coef: 0.0

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
  rollout:
    rollout_filter_ratio: 0.25
