defaults:
  - base
  - _self_

trainer:
  experiment_name: tic-tac-toe

agent_proxy:
  max_turn: 5
  max_actions_per_turn: 1

es_manager:
  # As much as an illegal move, or never answering would score better than trying.
  format_penalty: -1.0
  train:
    env_configs:
      tags: [TicTacToe]
  val:
    env_configs:
      tags: [TicTacToe, TicTacToeMinimax]
