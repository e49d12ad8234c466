"""RAGEN trains language-model agents by multi-turn reinforcement learning."""
