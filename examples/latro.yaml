# python train.py --config-name examples/latro.yaml
# LaTRO on GSM8K: the gold answer's log-prob is the only reward, and no answer is checked in training.
defaults:
  - _10_gsm8k
  - _self_

rewards:
  weights: {env: 0.0, latro: 1.0}

algorithm:
  adv_estimator: rloo
  kl_ctrl:
    kl_coef: 0.0  # rewards.latro.kl_coef is the paper's term

actor_rollout_ref:
  actor:
    loss_agg_mode: seq-mean-token-sum
    entropy_coeff: 0.0
  rollout:
    response_length: 200
    rollout_filter_ratio: 1.0

es_manager:
  format_penalty: 0.0
  train:
    group_size: 16

trainer:
  experiment_name: latro-gsm8k
