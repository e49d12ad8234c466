# Two-seat tic-tac-toe against itself. For a small model and a league, see tic-tac-toe-league.
defaults:
  - base
  - _self_

trainer:
  experiment_name: tic-tac-toe-duel

agent_proxy:
  max_turn: 5
  max_actions_per_turn: 1

es_manager:
  train:
    env_configs:
      tags: [TicTacToeSelfPlay]
  val:
    env_configs:
      tags: [TicTacToeDuel]
