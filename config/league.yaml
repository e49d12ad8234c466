# Defaults for leagues, which choose the opponents of training games.
league:
  enable: false
