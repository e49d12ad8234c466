"""A small constraint in the byte tokenizer's ids, for the tests of engines."""

from ragen.engine.constraint import compile_form
from ragen.env.forms import FreeText, OneOf, Repeat
from ragen.model.tokenizer import byte_tokenizer

NAMES = ("Up", "Upper", "Down")


def moves(count, thinking=False):
    opening = [FreeText("</think>"), "<answer>"] if thinking else []
    further = Repeat(("||", OneOf(NAMES)), most=count - 1)
    return compile_form([*opening, OneOf(NAMES), further, "</answer>"], byte_tokenizer().encode)
