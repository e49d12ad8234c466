# Defaults for mixing the environment's reward with others.
rewards:
  weights: {env: 1.0}
  vr_cli:
    thresholds: [0.05, 1.0, 2.0]
    levels: [0.5, 0.9, 1.0]
    max_target_tokens: 128
    lead_in: "This is what followed:\n"
  latro:
    kl_coef: 0.05
    answer_loss_coef: 1.0
    unfinished_penalty: 0.0
