"""Generated puzzles, judged by a solver that shares no code with the generator."""

import itertools
import math
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ragen.env import make
from ragen.env.sudoku import puzzles
from ragen.env.sudoku.puzzles import draw_puzzle

BLANKS = {4: (6, 8, 9), 9: (32, 40, 48), 16: (102, 128, 153)}
each_level = pytest.mark.parametrize(
    ("size", "difficulty", "blanks"),
    [
        (size, *level)
        for size, counts in BLANKS.items()
        for level in zip(("easy", "medium", "hard"), counts, strict=True)
    ],
)


def solutions(grid):
    """Every solution, by exact cover: each cell, and each number in each row, column and box, is taken once."""
    size = math.isqrt(len(grid))
    side = math.isqrt(size)

    def takes(cell, number):
        r, c = divmod(cell, size)
        return {("cell", cell), ("row", r, number), ("column", c, number), ("box", r // side, c // side, number)}

    def search(needs, chosen):
        if not needs:
            yield tuple(number for _, number in sorted(chosen))
            return
        for choice in min(needs.values(), key=len):
            taken = takes(*choice)
            ruled_out = set().union(*(needs[need] for need in taken))
            rest = {need: ways - ruled_out for need, ways in needs.items() if need not in taken}
            yield from search(rest, [*chosen, choice])

    choices = {(cell, n): takes(cell, n) for cell in range(len(grid)) for n in range(1, size + 1)}
    givens = [(cell, number) for cell, number in enumerate(grid) if number]
    met = set().union(*(choices[given] for given in givens))
    needs = {need: set() for taken in choices.values() for need in taken - met}
    for choice, taken in choices.items():
        for need in taken if met.isdisjoint(taken) else ():
            needs[need].add(choice)
    return search(needs, givens)


def check_unique(size, difficulty, blanks, seeds):
    env = make("SimpleSudoku", grid_size=size, difficulty=difficulty, render_format="simple")
    for seed in seeds:
        givens = [int(word) for word in env.reset(seed).replace(".", "0").split()]
        assert givens.count(0) == blanks
        assert list(itertools.islice(solutions(givens), 2)) == [draw_puzzle(size, blanks, seed, None).solution]


def test_the_judge_counts_the_288_small_grids_and_none_after_a_clash():
    assert len(set(solutions([0] * 16))) == 288
    assert list(solutions([1, 1] + [0] * 14)) == []


@each_level
def test_a_puzzle_has_its_blanks_and_exactly_one_solution(size, difficulty, blanks):
    check_unique(size, difficulty, blanks, range({4: 50, 9: 8, 16: 1}[size]))


@pytest.mark.large
@each_level
def test_many_puzzles_have_exactly_one_solution(size, difficulty, blanks):
    check_unique(size, difficulty, blanks, range(100, {4: 300, 9: 130, 16: 103}[size]))


def test_every_small_grid_occurs_and_on_one_side_only():
    train, val = (
        {draw_puzzle(4, 6, seed, mode).solution for seed in range(n)} for mode, n in [("train", 2500), ("val", 600)]
    )
    assert train.isdisjoint(val)
    assert train | val == set(solutions([0] * 16))
    assert train.issuperset(draw_puzzle(4, 9, seed, "train").solution for seed in range(100))


def test_a_seed_does_not_give_both_sides_the_same_puzzle_renumbered():
    train, val = (draw_puzzle(9, 32, 5, mode).givens for mode in ("train", "val"))
    assert list(map(bool, train)) != list(map(bool, val))


def test_generation_gives_up_on_a_blank_count_that_no_unique_puzzle_has():
    with pytest.raises(RuntimeError, match=f"{puzzles.MAX_ATTEMPTS} attempts"):
        draw_puzzle(4, 13, 0, None)  # a 4 x 4 puzzle needs four givens


def test_generation_leaves_the_global_generators_alone():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    before = states()
    draw_puzzle.cache_clear()
    make("SimpleSudoku").reset()
    assert states() == before


def test_puzzles_are_the_same_in_threads_and_under_another_hash_seed():
    seeds = [0, -5, 2**70, 7]
    script = f"from ragen.env import make; print([make('SimpleSudoku').reset(seed, 'val') for seed in {seeds}])"
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[3], env={**os.environ, "PYTHONHASHSEED": "123"}
    )
    draw_puzzle.cache_clear()
    with ThreadPoolExecutor(4) as threads:
        here = list(threads.map(lambda seed: make("SimpleSudoku").reset(seed, "val"), [*seeds[:3], np.int64(7)]))
    assert output.decode().strip() == str(here)
    assert len(set(here)) == 4
