"""Algorithms, as tensor code with no model or worker in it: an advantage estimator and a loss, chosen apart."""
