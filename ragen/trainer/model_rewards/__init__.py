"""Rewards that a model computes: VR-CLI, LaTRO and self-likelihood."""
