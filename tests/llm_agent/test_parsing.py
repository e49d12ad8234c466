import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.llm_agent.parsing import parse_reply


@pytest.mark.parametrize(
    ("text", "think", "actions"),
    [
        ("<think>a\nb</think>\n <answer> Up ||\nDown </answer> more", True, ["Up", "Down"]),
        ("<think></think><answer>|| Up || || Down || Left</answer>", True, ["Up", "Down"]),
        ("<think>x</think><answer><think>Up</think></answer><answer>Down</answer>", True, ["Up"]),
        ("<think>x</think> so <answer>Up</answer>", True, []),
        ("<think>x</think><answer>Up", True, []),
        ("<answer>Up</answer>", True, []),
        ("<answer>Up</answer>", False, ["Up"]),
        ("Up</answer>", False, []),
    ],
)
def test_actions(text, think, actions):
    assert parse_reply(text, think, "||", 2).actions == actions


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<answer>", "</answer>", "||", " ", "Up", "\n"])), st.booleans()
)
def test_any_text_gives_a_few_trimmed_actions(parts, think):
    actions = parse_reply("".join(parts), think, "||", 2).actions
    assert len(actions) <= 2 and all(action and action == action.strip() for action in actions)
