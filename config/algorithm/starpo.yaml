# @package _global_
# StarPO as first published: PPO with a critic, a small KL penalty, and no filter.
algorithm:
  adv_estimator: gae
  policy_loss: ppo
  kl_ctrl:
    kl_coef: 0.001

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
  rollout:
    rollout_filter_ratio: 1.0
