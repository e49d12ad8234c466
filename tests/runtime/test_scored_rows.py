"""Which rows `ragen eval` scores, and how two evaluations compare."""

import csv
import json
import math
import re
import shutil
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

import ragen
from ragen.env.holdout import split_of
from ragen.errors import ConfigError, DataError
from ragen.runtime.paired import interval
from ragen.sweeps.evaluations import compare_evaluations
from tests.engine.api.mock_api import API, MockApi, chat
from tests.llm_agent.test_task_lists import rows
from tests.manual.commands import ragen as run_command
from tests.shared_data import shared_data
from tests.support import SMALL_RUN, read_lines

DATA = "custom_envs.GSM8K.env_config"


def save(records, file):
    if file.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file)
    elif file.suffix == ".csv":
        with file.open("w", newline="", encoding="utf-8") as text:
            csv.writer(text).writerows([records[0], *(record.values() for record in records)])
    else:
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def evaluate(known, folder, *overrides):
    """`ragen eval` of a model that can answer only the `known` rows. Returns its output, and the questions it got."""
    answers = {" ".join(row["question"].split()): row["answer"].rpartition("####")[2].strip() for row in known}
    asked = []

    def reply(call):
        asked.append(" ".join(call.body["messages"][-1]["content"].split()))
        return chat(f"<think></think><answer>{answers.get(asked[-1], -987654)}</answer>")

    with MockApi(reply) as server:
        printed = run_command(
            *("eval", "--config-name", "evaluate_api_llm", f"{API}.base_url={server.url}", f"output.dir={folder}"),
            *("es_manager.val.env_configs.tags=[GSM8K]", "ctx_manager.prompts={task: '', turn: '{state}'}", *overrides),
        )
    return " ".join(printed.split()), asked


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "key", "groups"),
    [
        ("as_published.jsonl", "data_path", "all"),
        ("sorted.jsonl", "val_data_path", 1500),
        ("sorted.csv", "data_path", 1500),
        ("sorted.parquet", "val_data_path", "all"),
    ],
)
def test_a_policy_that_knows_500_of_gsm8ks_1500_rows_scores_a_third(tmp_path, name, key, groups):
    records = read_lines(shared_data("gsm8k/train_first1500.jsonl"))
    file = save(sorted(records, key=lambda row: row["question"]) if "sorted" in name else records, tmp_path / name)
    printed, asked = evaluate(
        records[:500], tmp_path / "out", f"{DATA}.{key}={file}", f"es_manager.val.env_groups={groups}"
    )
    assert Counter(asked) == {" ".join(row["question"].split()): 1 for row in records} and len(asked) == 1500
    assert json.loads(next(tmp_path.glob("out/*.metrics.json")).read_text())["val-env/GSM8K/success"] == 1 / 3
    assert "GSM8K 1500 x 1 0.333 0.310 to 0.358" in printed and f"all 1,500 rows of {file}." in printed


def sums(numbers):
    return [{"question": f"What is {number} + 1?", "answer": str(number + 1)} for number in numbers]


def test_ten_rows_are_ten_tasks_however_many_groups_are_asked_for(tmp_path):
    save(sums(range(50, 60)), tmp_path / "train.jsonl")
    save([*sums([*range(10), 3]), {"question": "Unanswered", "answer": ""}], tmp_path / "test.jsonl")
    printed, asked = evaluate(sums(range(8)), tmp_path / "out", f"{DATA}={{data_path: '{tmp_path}', split: test}}")
    assert sorted(asked) == [row["question"] for row in sums(range(10))]
    assert "GSM8K 10 x 1 0.800 0.490 to 0.943" in printed  # Wilson's interval for 8 of 10
    assert (
        f"all 11 usable rows of {tmp_path} (test.jsonl), which has 12. Without repeats, they are 10 tasks." in printed
    )


def test_a_file_that_is_edited_between_two_evaluations_in_one_process_is_read_again(tmp_path):
    for count in (3, 5):
        _, asked = evaluate(
            [], tmp_path / "out", f"{DATA}.val_data_path={save(sums(range(count)), tmp_path / 'a.csv')}"
        )
        assert len(asked) == count


def test_two_evaluations_are_paired_by_task_and_not_by_position(tmp_path):
    def evaluated(name, known, numbers):
        evaluate(sums(known), tmp_path / name, f"{DATA}.data_path={save(sums(numbers), tmp_path / f'{name}.csv')}")
        return next(tmp_path.glob(f"{name}/*.jsonl"))

    first, second = evaluated("a", range(20), range(40)), evaluated("b", range(2, 30), range(44, -1, -1))
    printed = " ".join(run_command("compare", first, second.parent, "--csv", tmp_path / "paired.csv").split())
    # 10 gains and 2 losses in 40: (10 - 2) / 42 +- 1.96 sqrt(14 - 8^2 / 42) / 42
    assert "40 0.500 to 0.700 +0.200 +0.026 to +0.355 10 2" in printed and "Only the 40 that are in both" in printed
    [row] = csv.DictReader((tmp_path / "paired.csv").read_text().splitlines())
    assert (row["tag"], float(row["difference"])) == ("GSM8K", 0.2)
    with pytest.raises(DataError, match="no task in common"):
        compare_evaluations([first, evaluated("c", [], range(100, 103))])
    with pytest.raises(ConfigError, match="nothing to compare"):
        compare_evaluations([first])
    second.with_suffix(".tasks.json").write_text('{"GSM8K": {"a": {"group": 0, "success": 7}}}')
    with pytest.raises(DataError, match="is damaged"):
        compare_evaluations([first, second])


@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0.1), (0.05, 0.0), (0.3, 0.1), (0.02, 0.01)])
def test_the_paired_interval_holds_the_true_difference_as_often_as_it_says(gain, loss):
    held, size = 0, 40
    for gains in range(size + 1):
        for losses in range(size + 1 - gains):
            ties = size - gains - losses
            low, high = interval([1] * gains + [-1] * losses + [0] * ties)
            ways = math.comb(size, gains) * math.comb(size - gains, losses)
            held += ways * gain**gains * loss**losses * (1 - gain - loss) ** ties * (low <= gain - loss <= high)
    assert held > 0.95


QUIZ = "custom_envs.Quiz.env_config"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("quiz"))


def trained(folder, *overrides):
    settings = [
        "custom_envs.Quiz.env_type=tests.llm_agent.test_task_lists:Quiz",
        f"{QUIZ}={{data_path: '{rows(folder / 'train.jsonl', range(60))}', max_instances: 50}}",
        "es_manager={train: {env_configs: {tags: [Quiz]}}, val: {env_groups: all, env_configs: {tags: [Quiz]}}}",
        "agent_proxy={constrain_actions: false, max_turn: 1}",
        "actor_rollout_ref.rollout.response_length=2",
        f"trainer={{save_freq: 1, max_actor_ckpt_to_keep: null, local_log_dir: '{folder}'}}",
    ]
    return ragen.train("tiny", [*SMALL_RUN, *settings, *overrides]).run_dir


def questions(file):
    return sorted(int(episode["turns"][0]["observation"][1:]) for episode in read_lines(file))


def scored(tmp_path, *arguments):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    printed = run_command("eval", *arguments, f"output.dir={tmp_path / 'out'}")
    return questions(next(tmp_path.glob("out/*.jsonl"))), printed


HELD_OUT = [number for number in range(50) if split_of(f"q{number}") == "val"]


@pytest.mark.large
def test_a_run_is_never_scored_on_rows_that_it_trained_on(run, tmp_path):
    assert questions(run / "episodes/val_step_2.jsonl") == HELD_OUT
    numbers, printed = scored(tmp_path, run)
    assert numbers == HELD_OUT and f"all {len(HELD_OUT)} held-out rows of" in printed
    assert scored(tmp_path, run, "model_path=random:qwen2")[0] == HELD_OUT
    copy = rows(tmp_path / "copy.jsonl", range(49, -1, -1))
    assert scored(tmp_path, run, f"{QUIZ}.data_path={copy}")[0] == HELD_OUT


@pytest.mark.large
def test_another_file_is_scored_whole(run, tmp_path):
    other = rows(tmp_path / "other.jsonl", range(100, 170))
    assert scored(tmp_path, run, f"{QUIZ}.data_path={other}")[0] == list(range(100, 170))
    numbers, printed = scored(tmp_path, run, f"{QUIZ}.val_data_path={rows(tmp_path / 'seen.jsonl', range(50))}")
    assert numbers == list(range(50)) and f"training data holds {50 - len(HELD_OUT)} of them" in printed


def test_a_run_with_validation_data_trains_on_none_of_it_and_can_be_scored_on_another_file(tmp_path):
    own = trained(tmp_path, f"{QUIZ}.val_data_path={rows(tmp_path / 'val.jsonl', range(8, 70))}")
    assert set(questions(own / "episodes/train_step_1.jsonl") + questions(own / "episodes/train_step_2.jsonl")) == set(
        range(8)
    )
    assert questions(own / "episodes/val_step_2.jsonl") == list(range(8, 70))
    other = rows(tmp_path / "other.jsonl", [7, 100, 101])
    numbers, printed = scored(tmp_path, own, f"{QUIZ}.data_path={other}")
    assert numbers == [100, 101] and "The training data holds the other 1." in printed


def test_a_training_file_that_has_moved_is_still_held_out_from(run, tmp_path):
    moved = (run.parent / "train.jsonl").rename(tmp_path / "train.jsonl")
    try:
        assert scored(tmp_path, run, f"{QUIZ}.data_path={moved}")[0] == HELD_OUT
    finally:
        moved.rename(run.parent / "train.jsonl")


@pytest.mark.large
def test_checkpoints_are_compared_on_the_same_tasks(run, tmp_path):
    row = rf"Quiz +\S.*1 +\S.*2 +{len(HELD_OUT)} +0.000 to 0.000 +\+0.000 +-0\.\d+ to \+0\.\d+ +0 +0"
    assert re.search(row, run_command("eval", run, "--all-checkpoints", f"output.dir={tmp_path}"))
    assert re.search(
        row, run_command("compare", run / "global_step_1", run / "global_step_2", f"output.dir={tmp_path}")
    )
