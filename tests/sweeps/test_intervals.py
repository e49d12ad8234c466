import mpmath
import pytest

from ragen.sweeps.intervals import MetricRange, estimate, t_critical


@pytest.mark.parametrize(("freedom", "printed"), [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (30, 2.042)])
def test_t_is_that_of_the_tables(freedom, printed):
    assert round(t_critical(freedom), 3) == printed


@pytest.mark.parametrize("freedom", [*range(1, 12), 99, 1000])
def test_t_leaves_five_percent_outside(freedom):
    t = t_critical(freedom)
    outside = mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)
    assert float(outside) == pytest.approx(0.05, abs=1e-10)


def test_an_interval_worked_out_on_paper():
    # The deviations are -0.2, -0.1 and 0.3, so s² = 0.07, and the margin is 4.30265 x √(0.07 / 3) = 0.65724.
    assert estimate([0.2, 0.3, 0.7], MetricRange()) == pytest.approx((0.4, -0.25724, 1.05724, 0.07**0.5), abs=1e-5)


def test_one_value_has_no_interval():
    assert estimate([0.5], MetricRange()) == (0.5, None, None, None)
