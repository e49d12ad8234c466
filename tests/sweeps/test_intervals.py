import pytest

from ragen.sweeps.intervals import MetricRange, estimate


def test_an_interval_worked_out_on_paper():
    # The deviations are -0.2, -0.1 and 0.3, so s² = 0.07, and the margin is 4.30265 x √(0.07 / 3) = 0.65724.
    assert estimate([0.2, 0.3, 0.7], MetricRange()) == pytest.approx((0.4, -0.25724, 1.05724, 0.07**0.5), abs=1e-5)


def test_one_value_has_no_interval():
    assert estimate([0.5], MetricRange()) == (0.5, None, None, None)
