"""Algorithms: a credit function plus a loss, each pure tensor code."""
