# The tiny model learns tic-tac-toe from random weights, in a league of itself, its checkpoints and a random bot.
defaults:
  - tiny
  - _self_

ppo_mini_batch_size: 128

actor_rollout_ref:
  model:
    random_shape:
      initializer_range: 0.1
  actor:
    optim:
      lr: 5e-4
  rollout:
    max_loras: 9  # the league's checkpoints and the learner

algorithm:
  adv_estimator: gigpo

trainer:
  experiment_name: tic-tac-toe-league-${timestamp:}
  total_training_steps: 200
  test_freq: 20

agent_proxy:
  max_turn: 5

es_manager:
  train:
    env_groups: 32
    group_size: 8
    env_configs:
      tags: [TicTacToeSelfPlay]
  val:
    env_groups: 1000
    env_configs:
      tags: [TicTacToeDuel]

custom_envs:
  TicTacToeSelfPlay:
    warm_up: [0, 5]
    env_config: {render_mode: letters}
  TicTacToeDuel:
    env_config: {render_mode: letters}

league:
  enable: true
  players: ["bot:random"]
  matches:
    opponents: ["bot:minimax"]
