"""Monitors watch a run's metrics, and warn or stop when it goes wrong. None of them changes the training."""
