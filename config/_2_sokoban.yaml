defaults:
  - base
  - _self_

trainer:
  experiment_name: sokoban-main
