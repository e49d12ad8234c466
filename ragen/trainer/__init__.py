"""Training: the loop, and the RL and SFT steps that it repeats."""
