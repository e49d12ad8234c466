"""Brings the text of an API model into the form that a local model's reply has, so that the same parsers read it."""

import re
from collections.abc import Sequence

from ragen.llm_agent.tools.syntax import spell_api_call
from ragen.rollout import END_THINK, THINK, Reply


def as_local(reply: Reply, thinks: bool, stop_strings: Sequence[str], server_stops: Sequence[str] = ()) -> str:
    """An API takes no prefill, so the model writes its own opening tag, or thinks apart from its text.

    `server_stops` are the stop strings that the user has the server apply, which it removes from the text.

    >>> from ragen.rollout import TextCompletion
    >>> as_local(Reply(written=TextCompletion("m", "<answer>Up</answer> Done!", "Go round.")), True, ["</answer>"])
    '<think>Go round.</think><answer>Up</answer>'
    """
    written = reply.written
    assert written is not None
    text = written.text.strip()
    if END_THINK in text and THINK not in text:  # the server's template has opened the thinking
        text = THINK + text
    elif thinks and written.reasoning is not None and THINK not in text:
        # Models quote the wanted form as they reason, and a parser would take that for the answer.
        text = THINK + re.sub("</?think>", "", written.reasoning).strip() + END_THINK + text
    thought, closing, answer = text.partition(END_THINK) if END_THINK in text else ("", "", text)
    if ends := [answer.index(stop) + len(stop) for stop in stop_strings if stop in answer]:
        answer = answer[: min(ends)]
    elif reply.finish_reason == "stop":
        opened = (stop for stop in stop_strings if stop in server_stops and stop.replace("</", "<") in answer)
        answer += next(opened, "")
    calls = written.tool_use.calls if written.tool_use else ()
    return thought + closing + answer + "\n".join(map(spell_api_call, calls))
