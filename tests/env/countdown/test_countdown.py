import random
import re

import pyarrow
import pyarrow.parquet
import pytest

from ragen.env import make
from ragen.errors import ConfigError, DataError

FIRST = "Target: 98\nNumbers: 44, 19, 35"


@pytest.fixture
def from_rows(tmp_path):
    def build(*rows, **config):
        path = tmp_path / "puzzles.csv"
        path.write_text("\n".join(["nums;target", *rows]), encoding="utf-8")
        return make("Countdown", data_path=path, **config)

    return build


@pytest.mark.parametrize(
    ("answer", "reward", "is_valid"),
    [
        ("8 + 3 + 3 - 2", 1, True),
        ("8 / (2 / 3) * 3 / 3", 0, True),
        ("(8 - 3 * 2) * 3", 0.1, True),
        ("(8 - 2) * (3 + 3)", 0.1, True),
        ("(8 / 2) * 3", 0, True),
        ("3 * (8 - 2) - 3 - 3", 0, True),
        ("-2 + (3 + 3) + 8", 1, True),
        ("8 * 2 / (3 - 3)", 0.1, True),
        ("8 + 3 + 3 - 2 = 12", 0, False),
        ("8 3 3 2", 0.1, False),
        ("len('............') or 8 + 3 + 3 + 2", 0.1, False),
        ("12", 0, True),
    ],
)
def test_reward_is_one_for_the_target_and_a_tenth_for_the_right_numbers(from_rows, answer, reward, is_valid):
    info = {"success": reward == 1, "action_is_valid": is_valid, "action_is_effective": reward > 0}
    assert from_rows("3 8 2 3;12").step(answer)[1:] == (reward, True, info)


def test_an_answer_may_multiply_and_divide(from_rows):
    assert from_rows("6 3 9 12;18").step("12 / (6 / 3) + 9")[1] == 0.1
    assert from_rows("6 3 9 12;18").step("9 * (12 - 6) / 3")[1] == 1


def test_there_is_only_one_attempt(from_rows):
    env = from_rows("44 19 35;98")
    env.step("44 + 19 - 35")
    assert env.step("44 + 19 + 35")[1] == 0
    assert env.solve() is None


def test_generated_puzzles_are_signed_sums_of_three_or_four_numbers():
    env, counts = make("Countdown"), set()
    for seed in range(300):
        target, *numbers = map(int, re.findall(r"\d+", env.reset(seed)))
        [solution] = env.solve()
        terms = [int(term) for term in re.findall(r"-?\d+", solution.replace(" ", ""))]
        assert sum(terms) == target and sorted(map(abs, terms)) == sorted(numbers)
        assert 10 <= target <= 100 and 1 <= min(numbers) <= max(numbers) <= 99
        assert env.step(solution)[1] == 1
        counts.add(len(numbers))
    assert counts == {3, 4}


@pytest.mark.large
def test_random_answers_are_well_formed_and_rarely_right():
    env, rng, rewards = make("Countdown"), random.Random(0), []
    for seed in range(5000):
        env.reset(seed, "val")
        _, reward, _, info = env.step(env.sample_action(rng))
        assert info["action_is_valid"] and reward > 0
        rewards.append(reward)
    assert rewards.count(1) / 5000 == pytest.approx(0.026, abs=0.001)


def test_the_originals_filter_applies_after_max_instances(from_rows):
    env = from_rows("44 19 35;98", "2 3 4;24", "1 2;-3", "5 5;10", max_instances=3, signed_sums_only=True)
    assert [env.reset(seed) for seed in range(3)] == [FIRST, "Target: -3\nNumbers: 1, 2", FIRST]
    env.reset(1)
    assert env.step(env.solve()[0])[1] == 1


def test_a_small_file_keeps_reordered_copies_of_a_puzzle_on_one_side(from_rows):
    env = from_rows("1 2 3;6", "3 1 2;6", "4 5;9", "5 4;9")
    targets = [{env.reset(seed, mode).split()[1] for seed in range(8)} for mode in ("train", "val")]
    assert targets in ([{"6"}, {"9"}], [{"9"}, {"6"}])


@pytest.mark.parametrize(
    "row",
    [
        "[44, 19, 35];98",
        "[44 19 35];98.0",
        "[44. 19. 35.];9.8E+01",
        "44,19,35;98,00",
        '"44;19;35"; +98',
        "('44', '19', '35');98",
    ],
)
def test_numbers_are_read_however_they_were_written(from_rows, row):
    assert from_rows(row).reset(0) == FIRST


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2;", "target is empty"),
        ("1 2;2.5", "target is '2.5'. Write whole numbers"),
        ("1 2;n/a", "target is 'n/a'"),
        ("999 1;1.000", "target is '1.000'"),
        ("1,000;1", "nums is '1,000'"),
        ("1 2;1e99", "target is '1e99'"),
        ("1 two;3", "nums is '1 two'"),
        ("12;3", "nums is '12'. Give 2 to 10 numbers"),
        ("-1 2;1", "nums is '-1 2'"),
    ],
)
def test_a_bad_cell_is_refused_with_file_line_and_cause(from_rows, row, message):
    with pytest.raises(DataError, match=re.escape(f"puzzles.csv, line 3: {message}")):
        from_rows("44 19 35;98", row)


def test_every_row_is_kept_and_solved_if_it_can_be(from_rows):
    rows = ["2 3 4;24", "3 3 8 8;24", "0 7 9 5;0", "25 50 75 100 3 6;952", "1 1;5", "1 1 1 1 1 1;99"]
    env, rewards = from_rows(*rows), []
    for seed in range(len(rows)):
        env.reset(seed)
        rewards.append(env.solve() and env.step(*env.solve())[1])
    assert rewards == [1, 1, 1, 1, None, None]


def test_a_long_file_is_read_to_its_end(from_rows):
    assert from_rows(*["1 2;3"] * 20_000, "44 19 35;98", "Total;60098").reset(20_000) == FIRST


def test_typeset_operators_count(from_rows):
    assert from_rows("6 3 9 12;18").step("9 \xd7 (12 \u2212 6) \xf7 3")[1] == 1


def test_a_file_that_the_filter_empties_is_refused(from_rows):
    with pytest.raises(DataError, match="none of the 1 rows"):
        from_rows("2 3 4;24", signed_sums_only=True)


def test_parquet_loads_once_under_either_key(tmp_path):
    path = tmp_path / "train.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"target": [98], "nums": [[44, 19, 35]]}), path)
    assert make("Countdown", train_path=str(path)).reset(5) == FIRST
    path.unlink()
    assert make("Countdown", data_path=path).reset(5) == FIRST


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"data_path": "a.csv", "train_path": "b.csv"}, "Give only one"),
        ({"data_path": ""}, "a path, or null"),
        ({"data_path": "a.csv", "max_instances": 0}, "max_instances is 0"),
        ({"signed_sums_only": True}, "these tasks are generated"),
        ({"max_instances": 100}, "these tasks are generated"),
    ],
)
def test_settings_at_odds_are_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        make("Countdown", **config)
