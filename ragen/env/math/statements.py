r"""Finds the result in a text: bare, or marked by `####`, `The answer is` or `\boxed`."""

import re

MAX_ANSWER_LENGTH = 20_000
MAX_RESULT_LENGTH = 500
MAX_RESULTS = 4

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_MARKER = re.compile(r"(####|\banswer(?: is\b:?|\**:))", re.IGNORECASE)
_NOTE = re.compile(r"<<[^<>]*>>")
_STARTS_A_VALUE = re.compile(r"[-+*\s(]*[0-9$\\]")
_END_OF_SENTENCE = re.compile(r"\n|\. ")
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b", re.IGNORECASE)
_AFTER_AN_ALTERNATIVE = re.compile(r"[0-9}][\s$,]*\bor\b[\s$]*$")


def stated_results(answer: str) -> list[str]:
    r"""Every result that a model's answer states. All have to be right, so listing candidates gains nothing.

    >>> stated_results(r"6 * 12 = \boxed{72}, so the answer is 73."), stated_results("3 or 4")
    (['72', '73'], ['3 or 4'])
    """
    if len(answer) > MAX_ANSWER_LENGTH:
        return []
    answer = _NOTE.sub("", answer)
    boxes = _boxes(answer)
    if boxes and _offers_more(answer[: boxes[0][0]], answer[boxes[-1][1] :]):
        return []
    results = [content for _, _, content in boxes]
    pieces = _MARKER.split(answer)[2::2]
    for number, piece in enumerate(pieces, start=1):
        # A marker in passing ("the answer is found by ...", "#### Step 1") states nothing.
        if not _BOX.search(piece) and _STARTS_A_VALUE.match(piece):
            results.append(_statement(piece.strip(), is_last=number == len(pieces)))
    results = list(dict.fromkeys(map(_trimmed, results or pieces[-1:] or [answer])))
    readable = all(0 < len(result) <= MAX_RESULT_LENGTH for result in results)
    return results if readable and len(results) <= MAX_RESULTS else []


def final_result(solution: str) -> str:
    """The result of a dataset's solution, where the last word counts."""
    for marker in ("The answer is:", "####"):  # the public datasets' own, which are found far faster like this
        if (at := solution.rfind(marker)) >= 0:
            solution = solution[at + len(marker) :]
            break
    if boxes := _boxes(solution):
        return _trimmed(boxes[-1][2])
    return _trimmed(_MARKER.split(solution)[-1])


def _statement(piece: str, is_last: bool) -> str:
    """The first sentence. After the last marker, a further candidate stays in, so that it spoils the result."""
    first, *rest = _END_OF_SENTENCE.split(piece, maxsplit=1)
    goes_on = is_last and rest and (re.search(r"[0-9\\]", rest[0]) or _ALTERNATIVE.search(rest[0]))
    return piece if goes_on else first


def _boxes(text: str) -> list[tuple[int, int, str]]:
    """The start, the end and the content of each outermost box. One that is never closed is empty."""
    boxes, end = [], 0
    while box := _BOX.search(text, end):
        depth, end, content = 1, len(text), ""
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                end, content = brace.end(), text[box.end() : brace.start()]
                break
        boxes.append((box.start(), end, content))
    return boxes


def _offers_more(before: str, after: str) -> bool:
    r"""Whether there is another candidate beside the boxes, as in "3 or \boxed{4}"."""
    return bool(_AFTER_AN_ALTERNATIVE.search(before[-50:]) or _ALTERNATIVE.search(after))


def _trimmed(result: str) -> str:
    """Without bold type, or the full stop of the sentence around it."""
    return result.lstrip("*: \t\r\n").rstrip("*. \t\r\n").strip()
