"""GSM8K on its public problems."""

import json

import pytest

from ragen.env import make
from tests.shared_data import shared_data


@pytest.mark.large
def test_every_reference_solution_scores_and_none_that_is_off_by_one():
    path = shared_data("gsm8k/train_first1500.jsonl")
    env, rows = make("GSM8K", data_path=path), list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    assert len(rows) == 1500
    for seed, row in enumerate(rows):
        working, written = row["answer"].split("#### ")
        number = int(written.replace(",", ""))
        rewards = {row["answer"]: 1, written: 1, str(number): 1}
        rewards |= {f"{start}{number + miss}": 0 for start in ("", f"{working}#### ") for miss in (-1, 1)}
        for answer, reward in rewards.items():
            assert env.reset(seed) == row["question"].strip()
            assert env.step(answer)[1] == reward, answer
