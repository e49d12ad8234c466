"""Advantage estimators, which turn a batch's rewards into an advantage for each sampled token.

Each module here is one choice of `algorithm.adv_estimator`, under its file's name, so a new one needs no other change.
It defines `NEEDS`, a `ragen.algo.registry.Needs`, and `estimate(batch, config)`, which returns `Advantages`.
"""
