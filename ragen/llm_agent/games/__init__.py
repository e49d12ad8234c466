"""Environments with several seats: who plays in them, how their turns are gathered, and their results."""
