"""Scored groups as `sft.source`."""

import json

import pytest
from transformers import AutoTokenizer

from ragen.data_export.records import fingerprint
from ragen.errors import DataError
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.tracking.episodes import read_episodes
from ragen.trainer.sft.rejection_sampling import best_scored, holds_groups, scored_episodes
from tests.llm_agent.scripted import TOKENIZER
from tests.support import read_lines, small_config

ONE_STEP = "trainer={total_training_steps: 1, test_freq: 0, val_before_train: false}"


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def with_tokens(reply, prompt="<|user|>Q<|assistant|>"):
    before, ids = TOKENIZER.encode(prompt), TOKENIZER.encode(reply)
    return {
        "scores": [1],
        "messages": [chat("Q", reply)],
        "tokens": [before + ids],
        "masks": [[-100] * len(before) + ids],
    }


@pytest.fixture(scope="module")
def imitated(tmp_path_factory):
    path, tiny = tmp_path_factory.mktemp("sft") / "groups.jsonl", small_config()

    def read(*groups, **settings):
        config = tiny.with_changes({"sft": settings})
        path.write_text("".join(json.dumps(group) + "\n" for group in groups))
        assert holds_groups(path)
        episodes = scored_episodes(best_scored(path, config.sft), ContextManager(config, TOKENIZER), path)
        return [[TOKENIZER.decode(turn.reply.tokens) for turn in episode.turns] for episode in episodes]

    return read


def test_training_imitates_the_very_tokens_of_each_tasks_shortest_success(process, train):
    file = process("es_manager.train.group_size=16", "agent_proxy.max_turn=6", total_groups=8).file
    expected = set()
    for group in read_lines(file):
        wins = {}
        for number, outcome, tokens, masks in zip(
            group["ragen"]["episodes"], group["ragen"]["outcomes"], group["tokens"], group["masks"], strict=True
        ):
            if outcome == "success":
                wins.setdefault(number, []).extend((*tokens[:at], m) for at, m in enumerate(masks) if m != -100)
        expected |= {tuple(min(wins.values(), key=len))} if wins else set()
    result, _ = train(f"sft.source={file}", ONE_STEP)
    trained = {
        tuple(
            (*t.context.ids().tolist(), *t.reply.tokens[: n + 1]) for t in e.turns for n in range(len(t.reply.tokens))
        )
        for e in read_episodes(result.run_dir / "episodes" / "train_step_1.jsonl")
    }
    assert len(expected) > 1 and trained == expected


def test_a_saved_tokenizer_keeps_its_fingerprint_and_another_template_changes_it(tmp_path):
    TOKENIZER.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert fingerprint(loaded) == fingerprint(TOKENIZER)
    loaded.chat_template += "\n"
    assert fingerprint(loaded) != fingerprint(TOKENIZER)


def test_tokens_are_used_only_where_they_are_this_tokenizers(imitated):
    """Only the messages get an end token, which tells the two apart."""
    assert imitated(
        with_tokens("ours") | {"ragen": {"tokenizer": fingerprint(TOKENIZER)}},
        with_tokens("theirs") | {"ragen": {"tokenizer": "0"}},
        with_tokens("unnamed"),
        with_tokens("foreign", prompt="USER: Q"),
    ) == [["ours"], ["theirs<|end|>"], ["unnamed"], ["foreign<|end|>"]]


def test_a_reply_that_is_only_context_is_not_imitated_again(imitated):
    notes = {"episodes": [0, 0, 1], "outcomes": ["success", "success", "failure"], "replies": [2, 1, 1]}
    chats = [chat("1", "a", "2", "b"), chat("2", "b", "3", "c"), chat("1", "x")]
    assert imitated({"ragen": notes, "scores": [1, 1, 9], "messages": chats}) == [["a<|end|>", "b<|end|>", "c<|end|>"]]


@pytest.mark.parametrize(
    ("settings", "replies"),
    [
        ({}, ["top"]),
        ({"episodes_per_task": 3}, ["top", "longer", "fair"]),
        ({"episodes_per_task": 9, "min_score": 0.5}, ["top", "longer", "fair"]),
    ],
)
def test_the_best_come_first_and_of_equals_the_shortest(imitated, settings, replies):
    group = {"scores": [0.5, 1, -1, 1], "messages": [chat("Q", text) for text in ("fair", "longer", "bad", "top")]}
    assert imitated(group, **settings) == [[f"{reply}<|end|>"] for reply in replies]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": ["1"]}, "line 2: scores is .* Write a list of numbers"),
        ({"scores": [1, 2]}, "line 2: tokens is .* one entry for each of the 2 scores"),
        ({"masks": [[0, 0, 0, 1]]}, "line 2, sequence 1: masks is .* -100 elsewhere"),
        ({"tokens": [[1.5]]}, "Write a list of token ids"),
        ({"messages": [chat("Q")]}, "a chat needs a user message"),
        ({"messages": None}, "nothing shows that these tokens are this model's"),
        ({"messages": None, "tokens": None, "masks": None}, "neither messages nor tokens"),
        ({"ragen": {"episodes": [[]]}}, "episodes is"),
    ],
)
def test_a_bad_group_is_refused_with_its_line(imitated, change, message):
    with pytest.raises(DataError, match=message):
        imitated(with_tokens("a"), with_tokens("b") | change)


def test_a_file_with_nothing_good_or_half_a_line_says_what_to_do(train, tmp_path):
    line = json.dumps(with_tokens("a") | {"ragen": {"outcomes": ["failure"]}})
    (file := tmp_path / "groups.jsonl").write_text(line)
    with pytest.raises(DataError, match=r"succeeded. Set sft.min_score"):
        train(f"sft.source={file}")
    file.write_text(f"{line}\n{line[:20]}")
    with pytest.raises(DataError, match=r"line 2.* running it again mends the file"):
        train(f"sft.source={file}")


def test_a_chat_with_scores_of_its_own_is_still_a_chat(tmp_path):
    (file := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat("Q", "A"), "scores": [3, 4]}))
    assert not holds_groups(file)
