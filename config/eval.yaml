# Evaluates a model or checkpoint on the validation tasks; nothing is trained.
defaults:
  - base
  - _self_
