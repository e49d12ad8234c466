"""Compares a result with a label by what kind of thing the label is: a choice, a time, a list, words or a value.

Only what is left after that is read as a formula. A parser of formulas would take 4:30 for a division, "east" for a
product and 3-5 for a difference.
"""

import enum
import itertools
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, Protocol

from ragen.env.math.notation import (
    enclosed,
    find_words,
    has_variables,
    has_words,
    plain,
    split,
    squeezed,
    without_separators,
)
from ragen.env.math.values import QUALIFIER, bare_number, conversion, read_date, read_time, same_value, split_unit

INEQUALITY = r"[<>]|\\[lgn]e(?![a-zA-Z])"
_COMMA = r"[,;](?: (?:and|or)\b)?|\b(?:and|or)\b"
_EQUALS = r"=|\\in(?![a-zA-Z])"
_NAME = re.compile(r"(?:\\?[a-zA-Z]+ )?\\?[a-zA-Z]+(?: ?_ ?(?:\w|\{[^{}]*\}))?'* ?(?:\([^()]*\))?|\([a-z, ]+\)")
_CHOICE = re.compile(r"(?i:(?:option|choice) )?(?:\( ?([A-Ja-j]) ?\)|([A-Ja-j]) ?(?:[).:]|$))[.:]?(?: (.+))?")
_SPAN = re.compile(r"([0-9.]+) ?(?:-+|to) ?([0-9.]+)")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr ]+)\}((?:(?!\\begin).)*)\\end\{\w+\} ?[)\]]?")
_LEAD_IN = re.compile(r"(?:[A-Za-z]+[,:]? )+[A-Za-z]{2,}[,:]? |[A-Za-z]{3,}: |(?i:so|thus|hence|exactly|it's),? ")
_SUBJECT = re.compile(r"(?:[A-Za-z]+,? ){1,8}?(?:is|are):? ")
"""Before a label with words of its own, only such a lead-in can be told from them."""
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_NUMBER_OF_WORD = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
for _tens, _word in enumerate(("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"), start=2):
    for _ones, _ending in enumerate(_NUMBER_WORDS.split()[:10]):
        _NUMBER_OF_WORD[f"{_word}-{_ending}" if _ones else _word] = f"{_tens}{_ones}"
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALED = re.compile(rf"(?<![0-9.,/^])(?<![0-9] )([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ({'|'.join(_SCALES)})\b")
_SYNONYMS = {
    r"(?:all )?real numbers|all reals|\\mathbb ?\{ ?R ?\}": r"(-\infty,\infty)",
    r"no solutions?|(?:the )?empty set|\\varnothing|\\\{ ?\\\}": r"\emptyset",
    r"\+?inf(?:inity)?": r"\infty",
    r"(?:-|negative )inf(?:inity)?": r"-\infty",
    r"dne": "does not exist",
}


class QuestionHints(enum.IntFlag):
    """What a question says that settles how its label is read."""

    PERCENT = enum.auto()
    RATIO = enum.auto()
    ORDER = enum.auto()

    @classmethod
    def of(cls, question: str) -> "QuestionHints":
        order = r"(?:[a-z]{2}creasing|[ad]e?scending|that|this) order|from (?:least|smallest|greatest|largest) to"
        found = {
            cls.PERCENT: re.search(r"%|per ?cent", question, re.IGNORECASE),
            cls.RATIO: re.search(r"\b(?:ratios?|odds|proportion|scale)\b", question, re.IGNORECASE),
            cls.ORDER: re.search(order, question[-150:], re.IGNORECASE),
        }
        return cls(sum(flag for flag, match in found.items() if match))


class Formulas(Protocol):
    """The comparisons that need SymPy. `symbolic.Verifier` makes them, in a helper process."""

    def same_formula(self, result: str, label: str) -> bool:
        """For two expressions, equations or inequalities."""

    def same_set(self, result: str, label: str) -> bool | None:
        """For intervals, their unions, and inequalities in one variable. None if either is something else."""


class _Members(NamedTuple):
    brackets: str
    """Empty for a bare list, and for what is no list at all."""
    items: list[str]


class AnswerComparison:
    """Decides whether one result equals the label.

    `_same` tries each kind of answer in turn. A kind's method returns True or False, or None where the texts are not of
    that kind.
    """

    def __init__(self, hints: QuestionHints, formulas: Formulas) -> None:
        self._hints, self._formulas = hints, formulas

    def is_right(self, result: str, label: str) -> bool:
        is_text = re.fullmatch(r"\$?\\(?:text\w*|mbox) ?\{ ?[A-Za-z]{2,} ?\}\$?", label)
        result, label = plain(result).rstrip(". "), plain(label).rstrip(". ")
        patterns = [_SUBJECT] if has_words(split_unit(label)[0]) else [_LEAD_IN, _SUBJECT]
        lead_ins = filter(None, (pattern.match(result) for pattern in patterns))
        rests = [result[lead.end() :] for lead in lead_ins if has_words(lead[0]) and not QUALIFIER.search(lead[0])]
        if is_text and not has_words(label):
            return label.casefold() in (text.casefold() for text in (result, *rests))
        return any(self._same(text, label) for text in (*rests, result))

    def _same(self, result: str, label: str) -> bool:
        result, label = _in_figures(result), _in_figures(label)
        if _spelling(result) == _spelling(label):
            return True
        if not result or not label:
            return False
        kinds = (self._choices, self._times, self._dates, self._sets, self._matrices, self._lists, self._equations)
        for kind in (*kinds, self._quantities, self._ratios, self._spans, self._sentences):
            if (verdict := kind(result, label)) is not None:
                return verdict
        return self._values(result, label)

    def _choices(self, result: str, label: str) -> bool | None:
        given, wanted = _choice(result), _choice(label)
        if wanted and re.fullmatch("[a-j]", label):  # a variable
            return None
        if given and wanted:
            return given[0] == wanted[0]
        if wanted and wanted[1]:
            return self._same(result, wanted[1])
        return self._same(given[1], label) if given and given[1] else None

    def _times(self, result: str, label: str) -> bool | None:
        given, wanted = read_time(result), read_time(label)
        if QuestionHints.RATIO in self._hints and not any(time and time.half for time in (given, wanted)):
            return None
        if wanted:
            return given.agrees(wanted) if given else None if has_words(result) else False
        if given and given.minute == given.second == 0:  # GSM8K labels 4:00 pm as 4
            return str(given.hour) == label
        # With no sign that it is a time, 2:15 may be the ratio. 4:30 is not how anyone gives a ratio.
        return False if given and (given.half or math.gcd(given.hour, given.minute) > 1) else None

    def _dates(self, result: str, label: str) -> bool | None:
        given, wanted = read_date(result), read_date(label)
        return bool(given and wanted and given.agrees(wanted)) if given or wanted else None

    def _sets(self, result: str, label: str) -> bool | None:
        if not re.search(rf"{INEQUALITY}|\\cup|\\setminus", f"{result} {label}") or bare_number(label):
            return None
        return self._formulas.same_set(result, label)

    def _matrices(self, result: str, label: str) -> bool | None:
        given, wanted = _rows(result), _rows(label)
        if given and wanted:
            same_shape = list(map(len, given)) == list(map(len, wanted))
            return same_shape and all(map(self._same, itertools.chain(*given), itertools.chain(*wanted)))
        rows, other = (given, label) if given else (wanted, result)
        if rows and enclosed(other) and (len(rows) == 1 or all(len(row) == 1 for row in rows)):
            vector = rf"\langle {', '.join(itertools.chain(*rows))} \rangle"
            return self._same(vector, label) if given else self._same(result, vector)
        return None

    def _lists(self, result: str, label: str) -> bool | None:
        given, wanted = _members(result), _members(label)
        singles = [text for text, members in ((result, given), (label, wanted)) if members == ("", [members[1][0]])]
        if len(singles) == 2 or any(
            len(split(text, _EQUALS)) > 1 and len(_members(text).items) == 1 for text in singles
        ):
            return None
        if len(wanted.items) == 1 and len(ways := split(result, r",? ?\bor\b")) > 1:  # as in "1/2 or 0.5"
            return all(self._same(way, label) for way in ways)
        if len(given.items) != len(wanted.items):
            return None if len(wanted.items) == 1 and bare_number(split_unit(result)[0]) else False
        ours, theirs = _by_name(given.items), _by_name(wanted.items)
        brackets, size = {given.brackets, wanted.brackets}, len(wanted.items)
        if brackets <= {"", "{}"}:
            if QuestionHints.ORDER in self._hints or bool(theirs) > bool(ours):
                return all(map(self._same, given.items, wanted.items))
            return self._same_in_any_order(given.items, wanted.items)
        # Two items in brackets may be an interval, and then each bracket counts.
        is_point = brackets in ({"()", "<>"}, {"[]", "<>"}) or (brackets == {"", "()"} and (theirs or wanted.brackets))
        if "{}" in brackets or not (len(brackets) == 1 or size > 2 or is_point):
            return False
        return all(map(self._same, ours or given.items, theirs or wanted.items))

    def _same_in_any_order(self, given: list[str], wanted: list[str]) -> bool:
        left = list(given)
        for item in wanted:
            likeliest = sorted(left, key=lambda ours: squeezed(ours) != squeezed(item))
            if (match := next((ours for ours in likeliest if self._same(ours, item)), None)) is None:
                return False
            left.remove(match)
        return True

    def _equations(self, result: str, label: str) -> bool | None:
        given, wanted = _sides(result), _sides(label)
        if given == [result] and wanted == [label]:
            return None
        if len(given) > 1 and QUALIFIER.search(given[0]) and has_words(given[0]) and len(wanted) == 1:
            return False
        is_named = len(wanted) > 1 and _NAME.fullmatch(wanted[0]) is not None
        if len(wanted) == 1 or (is_named and (len(given) == 1 or _same_name(given[0], wanted[0]))):
            # An equation that stands for a value claims each of its sides, but for a first one that names the value.
            claims = given[1:] if len(given) > 1 and has_variables(given[0]) else given
            return all(self._same(claim, wanted[-1]) for claim in claims)
        if len(given) == 1:
            return not has_variables(wanted[0]) and self._same(given[0], wanted[-1])
        if len(given) != len(wanted):
            return False
        if len(given) > 2 or has_words(f"{result} {label}") or not has_variables(label):
            return all(map(self._same, given, wanted))
        return self._formulas.same_formula("=".join(given), "=".join(wanted))

    def _quantities(self, result: str, label: str) -> bool | None:
        (given, our_unit), (wanted, their_unit) = split_unit(result), split_unit(label)
        if not their_unit and has_variables(label) and not has_words(our_unit):  # the m of "2 m" is then a variable
            return None
        if (not our_unit and not their_unit) or re.search(r"(?:sin|cos|tan|cot|sec|csc).*°", f"{result} {label}"):
            return None
        if their_unit and len(their_unit) <= 2 and has_variables(given):
            return None
        factor = conversion(our_unit, their_unit)
        return factor is not None and (self._same(given, wanted) if factor == 1 else self._equal(given, wanted, factor))

    def _ratios(self, result: str, label: str) -> bool | None:
        wanted = split(label, ":")
        given = split(result, r":|\bto\b" if len(wanted) > 1 else ":")
        if len(given) == len(wanted) == 1 or any(not term or has_words(term) for term in (*given, *wanted)):
            return None
        if len(given) + len(wanted) == 3:  # a ratio of two terms is also their quotient
            given, wanted = ([*terms, "1"][:2] for terms in (given, wanted))
        if len(given) != len(wanted) or all(re.fullmatch("[0.]+", term) for term in given):
            return False
        pairs = itertools.combinations(zip(given, wanted, strict=True), 2)
        return all(self._equal(f"({a})*({d})", f"({c})*({b})") for (a, b), (c, d) in pairs)

    def _spans(self, result: str, label: str) -> bool | None:
        """A label such as 3-5 is a range or a score, since a difference would have been worked out."""
        if not (wanted := _SPAN.fullmatch(label)):
            return None
        given = _SPAN.fullmatch(result)
        return given is not None and all(map(self._same, given.groups(), wanted.groups()))

    def _sentences(self, result: str, label: str) -> bool | None:
        """The words must be the same, and the formulas between them equal."""
        (our_words, given), (their_words, wanted) = _between_words(result), _between_words(label)
        if not their_words and set("".join(word[0] for word in find_words(result))) <= set(re.sub(r"\\\w+", "", label)):
            return None  # any word of the result is a product of the label's variables
        return our_words == their_words and all(map(self._same, given, wanted))

    def _values(self, result: str, label: str) -> bool:
        """Where only one is a percentage, 25% is both 25 and 0.25, since datasets label it either way."""
        given, wanted = (re.sub(r"^([^%]*)%$", r"\1", text) for text in (result, label))
        if (given == result) == (wanted == label):
            return self._equal(given, wanted)
        if self._equal(given, wanted, Fraction(100) if given == result else Fraction(1, 100)):
            return True
        number = bare_number(label)
        is_share = wanted == label and number and abs(number.value) < 1 and QuestionHints.PERCENT not in self._hints
        return not is_share and self._equal(given, wanted)

    def _equal(self, result: str, label: str, factor: Fraction = Fraction(1)) -> bool:
        """Whether `result` times `factor` is `label`."""
        given, wanted = bare_number(result), bare_number(label)
        if given and wanted:
            return same_value(given.value * factor, wanted.value)
        return self._formulas.same_formula(result if factor == 1 else f"({result})*({factor})", label)


def _in_figures(text: str) -> str:
    """With signs and figures for what words can say too: "four", "3 million", "4th", "no solution"."""
    for pattern, sign in _SYNONYMS.items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return sign
    first, space, rest = text.partition(" ")
    text = _NUMBER_OF_WORD.get(first.lower(), first) + space + rest
    text = re.sub(r"^([0-9]+) ?\^?[ {]*(?:st|nd|rd|th)[ }]*$", r"\1", text)
    return _SCALED.sub(lambda amount: format((Decimal(amount[1]) * _SCALES[amount[2]]).normalize(), "f"), text)


def _between_words(text: str) -> tuple[list[str], list[str]]:
    """The words that carry meaning, in lower case and with no plural s, and what stands around them."""
    words, pieces, end = [], [""], 0
    text = re.sub(r"(?i)\b(?:the|an|a) (?=[a-z]{3})", "", text) if has_words(text) else text
    for word in find_words(text):
        pieces[-1] = text[end : word.start()]
        words.append(word[0].casefold().removesuffix("s"))
        pieces.append("")
        end = word.end()
    pieces[-1] = text[end:]
    return words, [re.sub(r"^(?:[ ,;:\"']|[.!](?![0-9])|-$)+|[ ,;:.\"']+$", "", p) if words else p for p in pieces]


def _spelling(text: str) -> tuple[list[str], list[str]]:
    words, pieces = _between_words(text)
    return words, list(map(squeezed, pieces))


def _choice(text: str) -> tuple[str, str] | None:
    """The letter of "(B)" or "B. 12", and what follows it. None if that names or offers another."""
    if not (choice := _CHOICE.fullmatch(text)):
        return None
    rest = choice[3] or ""
    if re.search(r"\( ?[A-Ja-j] ?\)|\b[B-E]\b|\bA$|^[-+*/=^] |\b(?:or|maybe|perhaps)\b", rest):
        return None
    return (choice[1] or choice[2]).upper(), rest


def _rows(text: str) -> list[list[str]] | None:
    matrix = _MATRIX.fullmatch(text)
    return [split(row, "&") for row in matrix[1].split("\\\\") if row.strip()] if matrix else None


def _members(text: str) -> _Members:
    """The items of a list, a set, a tuple or an interval. "1 ± 2" is a list of two."""
    items = [way for item in split(without_separators(text), _COMMA) for way in _with_each_sign(item)]
    if len(items) > 1 or not (group := enclosed(text)):
        return _Members("", items)
    brackets, inside = group
    # In "(1,100)" the comma parts two numbers. In "(1,100, 2)" the space shows which one does.
    inner = split(without_separators(inside) if ", " in inside else inside, "[,;]")
    if brackets == "{}":
        return _Members(brackets, [way for item in inner for way in _with_each_sign(item)])
    return _Members(brackets, inner) if len(inner) > 1 else _Members("", items)


def _with_each_sign(item: str) -> list[str]:
    parts = re.split(r"\\(pm|mp)(?![a-zA-Z])", item)
    count = len(parts) // 2
    if not 1 <= count <= 3 or item.startswith("\\{"):
        return [item]
    together = [["+-"[(sign == "mp") != flipped] for sign in parts[1::2]] for flipped in (False, True)]
    choices = together if "mp" in parts else map(list, itertools.product("+-", repeat=count))
    return ["".join(map(str.__add__, parts[::2], [*signs, ""])) for signs in choices]


def _by_name(items: list[str]) -> list[str]:
    """Items such as "y = 2, x = 1" in the order of their names. Empty unless each has a name of its own."""
    names = [sides[0] for item in items if len(sides := split(item, "=")) == 2 and _NAME.fullmatch(sides[0])]
    if len(set(names)) < max(len(items), 2):
        return []
    return [item for _, item in sorted(zip(names, items, strict=True))] if max(map(len, names)) == 1 else items


def _sides(text: str) -> list[str]:
    """The sides of an equation. Of "√2 ≈ 1.41" only the exact one counts, and "x ≈ 1.41" is taken as an equation."""
    if len(_members(text).items) > 1 or len(split(text, INEQUALITY)) > 1:
        return [text]
    exact, *rounded = split(text, r"\\approx")
    if rounded and (not exact or _NAME.fullmatch(exact)) and (not exact or has_variables(exact)):
        return [exact, rounded[0]] if exact else [rounded[0]]
    return split(exact, _EQUALS)


def _same_name(given: str, wanted: str) -> bool:
    """A function of x may be called y, and a value may be named in words."""
    names = {squeezed(given), squeezed(wanted)}
    is_graph = "y" in names and any(re.fullmatch(r"[a-zA-Z]\([xt]\)", name) for name in names)
    return len(names) == 1 or is_graph or has_words(given) != has_words(wanted) or _spelling(given) == _spelling(wanted)
