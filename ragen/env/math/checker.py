"""Decides whether an answer is right. The entry point is `grade`.

First the results that the answer states are found: bare, or marked by `####`, `The answer is` or a LaTeX box. Then
each is compared with the label, by `AnswerComparison`.
"""

import functools
import re
from typing import NamedTuple, NoReturn

from ragen.env.isolated import GaveUp, Helper
from ragen.env.math.comparison import AnswerComparison, QuestionHints
from ragen.env.math.notation import find_words, plain, squeezed
from ragen.env.math.values import read_number, split_unit

MAX_ANSWER_LENGTH = 1_000_000
MAX_RESULT_LENGTH = 500
MAX_RESULTS = 10
NEARBY = 200
"""How much text on either side of a result is searched for a rival."""

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*+\{|\s++(-?[0-9]+(?:\.[0-9]+)?))")
_BRACE = re.compile(r"\\.|[{}]")
_BLANK = re.compile(
    r"(?:[\s{}<>\[\]()_.?~…]|\\[,;: _]|\\(?:[lc]?dots|q?quad|square|text\w*+|mathrm|underline)"
    r"|\\(?:[hv]?phantom|hspace)\{[^{}]*+\}"
    r"|\b(?:(?:your|final|the|my|insert)[ _])*+(?:answer|result)(?:[ _]here)?\b)*+",
    re.IGNORECASE,
)
"""The inside of a box that is echoed from the instructions."""
_MARKER = re.compile(r"(####(?! *+[0-9]++[.)] ++[*A-Z])|\banswer(?: is\b:?|\*{0,3}:))", re.IGNORECASE)
_FINAL = re.compile(r"\bfinal answer(?:s? (?:is|are)\b|\W{0,4}[:\n])", re.IGNORECASE)
_SUPPOSING = re.compile(r"\b(?:if|suppose|assume|whether)(?: that)? (?:the|our|my) $", re.IGNORECASE)
_NOTE = re.compile(r"<<[^<>]*+>>")
_VALUE = r"[-+*(]{0,3}\.?[0-9$\\]"
_STARTS_A_VALUE = re.compile(rf"[*:\s]*+{_VALUE}")
_OPTION = re.compile(r"\(?[A-E]\)?|(?i:yes|no|true|false)")
_SENTENCE = re.compile(r"(?:\$\$.{1,500}?\$\$|\\\[.{1,500}?\\\]|\\begin.{1,500}?\\end|(?!\.\s)[^\n])*+", re.DOTALL)
_REASON = re.compile(
    r",? \(?(?:because|since|which)\b|, (?:as|so)\b| \((?!or|and|not|maybe|perhaps)[a-z]{3,} [a-z ]+\)"
)

_FILLER = (
    r"(?:(?:maybe|perhaps|possibly|rather|even|else|also|it(?:'s| is)?|the answer(?: is)?|could|might|may|be),? )*+"
)
_STRAIGHT_AFTER = re.compile(
    rf"(?:[\s$*)\]}}%]|\\[)\]%,; ]|\\q?quad)*+(?P<unit>(?:(?!or\b)[a-z]+ ?){{0,2}}?)"
    rf"(?:\\text ?\{{|[\s$,;.(])*+\bor\b[\s,}}]*+{_FILLER}",
    re.I,
)
_DOUBT = re.compile(
    r"(?:\b(?:maybe|perhaps|possibly)|(?:^|[.!?\n;(]) *+or|\b(?:it|this|answer) (?:could|might|may)(?: also)? be"
    rf"|\b(?:it is|it's) (?:either )?(?=\S{{1,20}} or )(?:\S{{1,20}} or(?= ))?),? {_FILLER}(?={_VALUE})",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(rf"\b(?:alternatively|actually|wait|no|i mean),? {_FILLER}(?={_VALUE})", re.IGNORECASE)
_STRAIGHT_BEFORE = re.compile(
    r"(?:^|[a-z:,.] |\n)(?P<rival>\$[^$=]+\$|\$?(?:[a-z] ?= ?)?-?(?:[0-9][0-9,./]*?%?|\\d?frac\{\w+\}\{\w+\})\$?"
    r"|\(?[A-E]\)?)(?P<comma>,?) or (?:maybe |perhaps |possibly )?(?:[\s$]|\\[(\[])*$"
)


class _Box(NamedTuple):
    start: int
    end: int
    content: str | None
    """None if the box is never closed."""


def stated_results(answer: str, max_length: int = MAX_RESULT_LENGTH) -> list[str]:
    r"""Every result that a model's answer states or offers. All have to be right, so listing candidates gains nothing.

    >>> stated_results(r"6 * 12 = \boxed{72}, or maybe 73."), stated_results(r"\boxed{31}. It has no factor 2 or 3.")
    (['72', '73'], ['31'])
    """
    if len(answer) > MAX_ANSWER_LENGTH:
        return []
    answer = _NOTE.sub("", answer)
    # What was boxed on the way is working, once a final answer is announced.
    final = _FINAL.search(answer)
    start = final.start() if final and _boxes(answer[final.end() :]) else 0
    if re.search(r"\bor (?:the |my )?$", answer[max(start - 10, 0) : start]):
        start = 0
    answer = answer[start:]
    boxes = _boxes(answer)
    results = [box.content or "" for box in boxes]
    if boxes:
        after = answer[boxes[-1].end : boxes[-1].end + NEARBY]
        results += _rival_before(answer[max(boxes[0].start - NEARBY, 0) : boxes[0].start], after)
        results += _rivals_after(results[len(boxes) - 1], after)
    results += _marked_results(answer, bool(boxes), max_length)
    results = list(dict.fromkeys(map(_trimmed, results or [answer])))
    readable = all(0 < len(result) <= max_length for result in results)
    return results if readable and len(results) <= MAX_RESULTS else []


def final_result(solution: str) -> str:
    """The result of a dataset's solution, where the last word counts. Boxes that close it together are one list."""
    for marker in ("The answer is:", "####"):  # the public datasets' own, which are found far faster like this
        if (at := solution.rfind(marker)) >= 0:
            solution = solution[at + len(marker) :]
            break
    if not _BOX.search(solution):
        return _trimmed(_MARKER.split(solution)[-1])
    boxes = _boxes(solution)
    closing = boxes[-1:]
    for box in reversed(boxes[:-1]):
        between = solution[box.end : closing[-1].start]
        if not re.fullmatch(r"[\s$]*+(?:,[\s$]*+(?:and\b)?|and\b)[\s$]*+(?:[a-z] ?= ?)?", between):
            break
        closing.append(box)
    return ", ".join(dict.fromkeys(_trimmed(box.content or "") for box in reversed(closing)))


def _marked_results(answer: str, has_box: bool, max_length: int) -> list[str]:
    """A marker in passing ("the answer is found by ...", "#### Step 1", "if the answer is 5") states nothing."""
    parts = _MARKER.split(answer)
    pairs = zip(parts[:-1:2], parts[2::2], strict=True)
    pieces = [piece for before, piece in pairs if not _SUPPOSING.search(before[-30:])]
    values, options, last = [], [], []
    for piece in reversed(dict.fromkeys(reversed(pieces))):  # a model that is stuck repeats one many times
        if has_box and _boxes(piece):
            continue
        statement, rest = _first_statement(piece.lstrip("*: \t\r\n")[: max_length + NEARBY])
        last = [statement, *_rivals_after(statement, rest)]
        if not _STARTS_A_VALUE.match(piece):
            options += last if _OPTION.fullmatch(_trimmed(statement)) else []
        elif not has_box or len(list(find_words(plain(statement)))) < 3:
            following = _first_statement(rest.lstrip(". \t\r\n"))[0]
            is_bare_value = re.fullmatch(r"\$?-?[0-9][0-9,./]*\$?", following)
            values += [*last, following] if is_bare_value else last
        if len(values := list(dict.fromkeys(values))) > 2 * MAX_RESULTS:
            break
    return values if values or has_box else options + last


def _first_statement(text: str) -> tuple[str, str]:
    """The first sentence up to any reason that it gives, and the rest."""
    sentence = _SENTENCE.match(text)
    assert sentence is not None
    end = reason.start() if (reason := _REASON.search(sentence[0])) else sentence.end()
    return text[:end], text[end:]


def _rival_before(before: str, after: str) -> list[str]:
    r"""The 3 of "3 or \boxed{4}". In "1.5, or \boxed{90} minutes", the box gives the same result in another unit."""
    found = _STRAIGHT_BEFORE.search(before)
    has_unit = re.match(r"[\s$]*+(?:\\?%|\^|\\text|[a-z]{2})", after)
    return [found["rival"]] if found and not (found["comma"] and has_unit) else []


def _rivals_after(result: str, after: str) -> list[str]:
    """The other results that are offered after one. An "or" in a remark about something else offers none."""
    rivals = []
    if straight := _STRAIGHT_AFTER.match(after):
        value, unit = _offered(after[straight.end() :])
        own_unit = straight["unit"].strip() or split_unit(plain(result[:NEARBY]))[1]
        is_converted = unit and own_unit and unit != own_unit and split_unit(f"1 {unit}")[1]
        if value and not is_converted:
            rivals.append(value)
        elif not value and len(unit.split()) <= 2 and not re.match(r"about|approx|roughly|equival|simply", unit):
            rivals.append(unit)
    rivals += [_offered(after[doubt.end() :])[0] for doubt in _DOUBT.finditer(after)]
    rivals += [
        value for cue in _SECOND_THOUGHT.finditer(after) for value, rest in [_offered(after[cue.end() :])] if not rest
    ]
    # An equation that follows is working, unless it only names the value.
    return [rival for rival in rivals if rival.strip("$. ") and not re.search(r"[^\s$]\s*+[^\s$]\s*+=", rival)]


def _offered(text: str) -> tuple[str, str]:
    """The formula that a clause starts with, and the words that end the clause."""
    clause = re.split(r", |;|\?", _first_statement(text)[0])[0].strip(". ")
    if clause.count(")") > clause.count("("):
        clause = clause[: clause.rindex(")")]
    word = re.search(r"(?:^| )(?:[A-Za-z]{2,}|(?<=[0-9$] )[mg]$)(?![\w(])", clause)
    return (clause[: word.start()], clause[word.start() :].strip()) if word else (clause, "")


def _boxes(text: str) -> list[_Box]:
    """The outermost boxes that are not blank."""
    boxes, end = [], 0
    while box := _BOX.search(text, end):
        depth, end, content = 1, box.end() if box[1] else len(text), box[1]
        for brace in () if content else _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                end, content = brace.end(), text[box.end() : brace.start()]
                break
        if content is None or not _BLANK.fullmatch(content):
            boxes.append(_Box(box.start(), end, content))
    return boxes


def _trimmed(result: str) -> str:
    """Without bold type, or the full stop of the sentence around it."""
    return result.lstrip("*: \t\r\n").rstrip("*. \t\r\n").strip()


CPU_SECONDS = 2
MAX_LABEL_LENGTH = 2000
"""A longer label is matched as text."""

_TASK = r"(?i:compute|evaluate|simplify|calculate|expand|factor|find|whatis)(?i:the(?:valueof|expression))?:?"
_VERIFIER = ["ragen.env.math.symbolic:Verifier"]
_helper = Helper()


class _NeedsSympy(Exception):
    pass


class _NoFormulas:
    """Stands in for SymPy in this process, to find out whether a comparison needs it."""

    def same_formula(self, result: str, label: str) -> NoReturn:
        raise _NeedsSympy

    same_set = same_formula


def grade(answer: str, label: str, question: str = "") -> bool | None:
    """None if the answer states no result. Several results must all be right, or together be the label's list."""
    if answer.split() == label.split():
        return True
    results = stated_results(answer, max(MAX_RESULT_LENGTH, 2 * min(len(label), MAX_LABEL_LENGTH)))
    if not results:
        return None
    if len(label) > MAX_LABEL_LENGTH or all(_only_repeats(result, label, question) for result in results):
        return False
    hints = QuestionHints.of(" ".join(question.split()))  # a no-break space or a line break may part a phrase
    if all(is_right(result, label, hints) for result in results):
        return True
    return len(results) > 1 and not read_number(label) and is_right(", ".join(results), label, hints)


@functools.lru_cache(4096)
def is_right(result: str, label: str, hints: int = 0) -> bool:
    """Numbers and words are compared here. Formulas go to a helper process, where SymPy may hang without harm."""
    try:
        return AnswerComparison(QuestionHints(hints), _NoFormulas()).is_right(result, label)
    except RecursionError:
        return False
    except _NeedsSympy:
        pass
    try:
        return _helper.call(_VERIFIER, "equal", [result, label, hints], CPU_SECONDS)
    except GaveUp:
        return False


def _only_repeats(result: str, label: str, question: str) -> bool:
    """Whether this is the very expression that the question asks to work out, which of course equals the label."""
    if read_number(result) or (written := squeezed(plain(result))) == squeezed(plain(label)):
        return False
    return re.search(rf"{_TASK}{re.escape(written)}(?:[.?]?$|\?|\.(?![0-9]))", squeezed(plain(question))) is not None
