# python train.py --config-name examples/own_algorithm.yaml
defaults:
  - tiny
  - _self_

algorithm:
  adv_estimator: examples/own_algorithm.py:rank_credit
  policy_loss: examples/own_algorithm.py:lenient_loss
  options: {blame: 0.9}

trainer:
  experiment_name: own-algorithm-${timestamp:}
