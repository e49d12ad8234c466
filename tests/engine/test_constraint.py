"""Forms as automata, against every text that each form stands for."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.engine.constraint import compile_form
from ragen.engine.interface import Request, Sampling
from ragen.engine.sequence import Sequence, StopStrings
from ragen.env.forms import Form, FreeText, Lines, OneOf, Repeat
from ragen.model.tokenizer import byte_tokenizer
from ragen.rollout import as_ids

TOKENIZER = byte_tokenizer()


def ids(text):
    return TOKENIZER.encode(text, add_special_tokens=False)


def language(parts):
    constraint = compile_form(parts, str.encode)

    def from_state(state):
        edges = constraint.edges[state]
        return [chr(token) + rest for token, then in edges.items() for rest in from_state(then)] or [""]

    texts = from_state(0)
    assert len(texts) == len(set(texts)) and constraint.longest == max(map(len, texts))
    return set(texts)


def written(parts, wishes, max_tokens=99):
    """The reply of a model that would like to write `wishes`, wherever it is asked."""
    request = Request(as_ids([0]), Sampling(max_tokens), 0, compile_form(parts, ids))
    sequence, wishes = Sequence(request, StopStrings(TOKENIZER), 0), iter(ids(wishes))
    while not sequence.done:
        sequence.append(next(wishes), -1.0, sequence.allowed())
    sampled = [token for token, flag in zip(sequence.reply.tokens, sequence.reply.sampled, strict=True) if flag]
    return TOKENIZER.decode(sequence.reply.tokens), TOKENIZER.decode(sampled)


def test_an_option_may_begin_another():
    assert language([OneOf(("a", "ab")), "b."]) == {"ab.", "abb."}


def test_repeats_keep_to_their_bounds():
    assert language([Repeat(("x", OneOf(("1", "2"))), most=2, least=1), "x."]) == {
        *("x1x.", "x2x.", "x1x1x.", "x1x2x.", "x2x1x.", "x2x2x."),
    }


@given(st.lists(st.sets(st.sampled_from(["a", "a b", "b", "ba", "W"]), min_size=1, max_size=3), max_size=4), st.data())
def test_lines_take_one_option_from_each_of_so_many_slots(slots, data):
    lines = Lines(tuple(tuple(sorted(slot)) for slot in slots), data.draw(st.integers(0, len(slots))))
    expected = {
        "".join(f"{line}\n" for line in chosen) + "."
        for some in itertools.combinations(slots, lines.count)
        for chosen in itertools.product(*some)
    }
    assert language([lines, "."]) == expected
    assert Form((lines, "."), "").sample(random.Random(0)) in expected


def test_each_free_text_ends_by_its_closing_or_its_cap():
    parts = ["(", FreeText(")", 3), "[", FreeText("]", 3), OneOf(("x", "y")), "."]
    assert written(parts, "a)bcdy") == ("(a)[bcd]y.", "a)bcdy")


def test_free_text_leaves_room_for_the_longest_rest():
    parts = [FreeText(")"), FreeText("]"), OneOf(("x", "yy")), "."]
    assert written(parts, "abcy", max_tokens=8) == ("abc)]yy.", "abcy")
    assert written(parts, "x", max_tokens=5) == (")]x.", "x")


def test_the_closing_of_one_free_text_does_not_end_the_next():
    assert written([Repeat(("m", FreeText("</m>", 6)), 2, least=2), "."], "</m>a>b</m>")[0] == "m</m>ma>b</m</m>."


@pytest.mark.parametrize("part", [Repeat((FreeText("!"),), 1), OneOf(())])
def test_a_form_that_no_automaton_can_follow_is_refused(part):
    with pytest.raises(ValueError, match="needs options, which must differ"):
        compile_form([part, "."], ids)
