# Defaults for leagues, which choose the opponents of training games. See docs/league.md.
league:
  enable: false
  tag: null
  players: ["bot:random"]
  inherit: null
  admit_every: 10
  thin_after: 20
  max_checkpoints: 8
  shares:
    self_play: 0.3
    checkpoints: 0.5
    fixed: 0.2
  weighting: hard
  exponent: 2.0
  ratings:
    elo_k: 32.0
    learner_drift: 0.5
    checkpoint_sigma: 1.0
  matches:
    every: 20
    games: 32
    opponents: null
