"""Notes, with the real encoder and FAISS."""

import pytest

from ragen.llm_agent.context.memory import Notebook, take_notes
from tests.llm_agent.games import game_config
from tests.llm_agent.scripted import TOKENIZER, counter_config, play

ON = (
    "agent_proxy.memory.enable=true",
    'ctx_manager.prompts.turn="{state} [{notes}]"',
    "agent_proxy.without_history=true",
)
NOTES = ["Germany broke its promise about Burgundy.", "Bananas are yellow.", "The door key is under the mat."]


def notebook(notes, **settings):
    book = Notebook(counter_config().agent_proxy.memory.with_changes(settings))
    for note in notes:
        book.write(note)
    return book


@pytest.mark.parametrize(
    ("reply", "constrained", "expected"),
    [
        ("<memory>a</memory>x<memory>b</memory>", False, ("x", ["a", "b"])),
        ("<think>t<memory>a</memory></think>x", False, ("<think>t</think>x", ["a"])),
        ("</memory>x<memory>open", False, ("</memory>x<memory>open", [])),
        ("<memory>a<memory>b</memory>x", False, ("x", ["a<memory>b"])),
        ("<think><memory></think><memory>a</memory>x", True, ("<think><memory></think>x", ["a"])),
        ("<memory>a</memory>x<memory>y</memory>", True, ("x<memory>y</memory>", ["a"])),
    ],
)
def test_notes_are_cut_out_of_a_reply(reply, constrained, expected):
    assert take_notes(reply, constrained) == expected


def test_the_most_relevant_notes_come_back():
    book = notebook(NOTES, top_k=1)
    queries = ["Can I trust Berlin?", "Which fruit is that?", "How do I get into the house?"]
    assert [book.recall(query) for query in queries] == [(note,) for note in NOTES]
    assert notebook(NOTES, top_k=2).recall("a locked door, and a betrayal by Germany") == (NOTES[0], NOTES[2])


def test_the_oldest_note_makes_way():
    book = notebook(NOTES, top_k=1, capacity=3)
    assert book.recall("Germany") == (NOTES[0],)
    book.write("Berlin keeps its word.")
    assert [book.recall(query)[0] for query in ("Germany", "fruit", "key")] == ["Berlin keeps its word.", *NOTES[1:]]


def test_notes_are_one_line_of_bounded_length_and_kept_once():
    assert notebook(["a\n b", "a b", " ", "x" * 999], note_chars=5).recall("") == ("a b", "xxxxx")
    assert len(notebook(["\ud800 one", "two"], top_k=1).recall("\ud800" * 9999)) == 1


def test_notes_stay_with_their_agent_and_their_episode():
    def script(seat):
        return f"<memory>{seat.name}{seat.seating.game}<|user|></memory><answer>1</answer>"

    groups, _ = play(script, game_config(*ON, "custom_envs.Game.opponents=[learner]", size=2))
    for episode in (episode for group in groups for episode in group.episodes):
        first, second = episode.turns
        assert f"[{episode.seating.seat}{episode.seating.game}<|user|>]" in TOKENIZER.decode(second.context.ids())
        assert second.context.ids().tolist().count(TOKENIZER.convert_tokens_to_ids("<|user|>")) == 1
        assert first.actions == ["1"] and "[" not in TOKENIZER.decode(first.context.ids())
