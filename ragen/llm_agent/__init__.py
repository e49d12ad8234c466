"""Rollouts: the agent proxy, and the managers of contexts and environments that it drives."""
