import itertools

import pytest

from ragen.env.spatial.room import Pose, sight
from tests.env.spatial.spatial_oracle import appears


def seen(cell, heading=0, source=(0, 0)):
    found = sight(Pose(source, heading), cell)
    return None if found is None else str(found)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ((0, 0), None),
        ((1, 0), None),
        ((0, -1), None),
        ((4, 3), None),  # 53 degrees
        ((3, 3), "right, distance 4-8"),  # exactly 45
        ((-1, 1), "left, distance 0-2"),
        ((2, 5), "slightly right, distance 4-8"),  # 21.8
        ((5, 12), "right, distance 8-16"),  # 22.6
        ((-12, 29), "slightly left, distance 16-32"),  # 22.48
        ((0, 2), "ahead, distance 0-2"),
        ((1, 2), "right, distance 2-4"),
        ((0, 4), "ahead, distance 2-4"),
        ((1, 4), "slightly right, distance 4-8"),
        ((0, 8), "ahead, distance 4-8"),
        ((0, 16), "ahead, distance 8-16"),
        ((0, 32), "ahead, distance 16-32"),
        ((1, 32), "slightly right, distance over 32"),
    ],
)
def test_the_edges_of_the_bins(cell, expected):
    assert seen(cell) == expected


def test_headings_run_clockwise_from_north():
    south_east = [seen((4, -2), heading, source=(1, 1)) for heading in range(4)]
    assert south_east == [None, "right, distance 4-8", "left, distance 4-8", None]


def test_bearings_stay_exact_where_floats_cannot_tell_them_apart():
    right, ahead = 2, 5  # ratios of Pell numbers close in on tan 22.5 degrees, from below and above in turn
    for _ in range(40):
        assert seen((right, ahead)).startswith("slightly right")
        right, ahead = ahead, 2 * ahead + right
        assert seen((right, ahead)).startswith("right")
        right, ahead = ahead, 2 * ahead + right


def test_every_offset_up_to_past_the_last_edge_agrees_with_trigonometry():
    for x, y, heading in itertools.product(range(-35, 36), range(-35, 36), range(4)):
        assert seen((x, y), heading) == appears((0, 0), 90 * heading, (x, y))
