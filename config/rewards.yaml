# Defaults for mixing the environment's reward with others.
rewards:
  weights: {env: 1.0}
