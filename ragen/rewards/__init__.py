"""Rewards from more than the environment's `step`: those from a model, and the weighted mix of all parts."""
