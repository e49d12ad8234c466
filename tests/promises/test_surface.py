"""Programs written against a release keep working."""

import pytest

from tests.promises.surface import PINNED, breaks, still_takes, surface


def test_no_function_key_flag_or_route_is_gone_or_changed():
    assert breaks() == []


def test_what_is_new_is_pinned():
    assert surface() - set(PINNED.read_text().splitlines()) == set(), "run python -m tests.promises.surface"


@pytest.mark.parametrize(
    ("new", "is_safe"),
    [
        ("a b=1 * c=2", True),
        ("a b=1 d=3 * e=4 c=2", True),
        ("a b=1 d * c=2", False),
        ("a b=1 * c=2 d", False),
        ("b=1 a * c=2", False),
        ("a b=2 * c=2", False),
        ("a b=1", False),
    ],
)
def test_only_optional_parameters_may_be_added(new, is_safe):
    assert still_takes(["a", "b=1", "*", "c=2"], new.split()) == is_safe
