"""Takes the typesetting off a result, and finds its words and its parts."""

import re
import string
import unicodedata
from collections.abc import Iterator

_CHARACTERS: dict[int, int | str] = {**str.maketrans("\u2212\u2013\u2019\u2032\xa0\u2009\u202f~", "--''    ")}
_CHARACTERS |= {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}  # full-width forms
_COMMANDS = {"π": "pi", "∞": "infty", "\xd7": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "√": "sqrt", "±": "pm"}
_COMMANDS |= {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "\u222a": "cup", "∈": "in", "∅": "emptyset", "θ": "theta"}
_CHARACTERS |= {ord(sign): f"\\{command} " for sign, command in _COMMANDS.items()}
_CHARACTERS |= {
    ord(sign): "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", sign).split("\N{FRACTION SLASH}"))
    for sign in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
}
_RAISED = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_DOLLAR = re.compile(r"(?<!\\)\$")
_TEXT = re.compile(r"\\(?:text(?:bf|rm|it|normal)?|math(?:bf|rm|it)|mbox|boldsymbol)\s*\{([^{}]*)\}")
_LETTER_AS_UNIT = re.compile(r"(?<=[0-9}])\s*\\(?:text|mathrm|mbox)\s*\{\s*([mgshlLNJKVWA])(?![\w.)])")
_UNIT_OF_LETTER = {"m": "meter", "g": "gram", "s": "second", "h": "hour", "l": "liter", "L": "liter", "N": "newton"}
_UNIT_OF_LETTER |= {"J": "joule", "K": "kelvin", "V": "volt", "W": "watt", "A": "ampere"}
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r",\\! (?=[0-9]{3})": ",",
        r"(?<!\\)\\[!()\[\]]|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])\.?": "",
        r"(?<!\\)\\[,;: ]|\\q?quad": " ",
        r"\\[dtc](frac|binom)": r"\\\1",
        r"\\([lgn]e)q(?:slant)?": r"\\\1 ",
        r"<=": r"\\le ",
        r">=": r"\\ge ",
        r"(?<=[a-z ])!=": r"\\ne ",
        r"\\lt\b": "<",
        r"\\gt\b": ">",
        r"\{([,:])\}": r"\1",
        r"\\([$%])": r"\1",
        r"\^\s*\\circ|\^\s*\{\s*\\circ\s*\}|\\degree": "°",
    }.items()
]

FUNCTIONS = r"sqrt|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|pi"
"""Those that people write with no backslash."""
_LETTERS = re.compile(r"\\[a-zA-Z]+(?:\{[a-z]*matrix\}|\{cases\}|\{array\})?|[^\W\d_]+")
_SHORT_WORD = re.compile(r"(?i:no|is|on|of|in|to|at|if|by|up|as|an|or|it|be|so|we|he)|[IVX]{2}")
_BRACKET = r"(?P<open>[(\[{]|\\\{|\\langle|\\begin)|(?P<close>[)\]}]|\\\}|\\rangle|\\end)"
THOUSANDS = re.compile(r"(?<![0-9.])(?<![0-9],)[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9]|,[0-9])")


def plain(text: str) -> str:
    r"""`text` with one spelling for each sign, and no fonts, spacing or math delimiters. A `$` that stays is money.

    >>> plain(r"$\left( \dfrac{1}{2}, 30^\circ \right)$"), plain(r"\$1{,}000 \text{ a year}")
    ('( \\frac{1}{2}, 30° )', '$1,000 a year')
    """
    text = _RAISED.sub(lambda raised: f"^{{{unicodedata.normalize('NFKC', raised[0])}}}", text).translate(_CHARACTERS)
    if len(_DOLLAR.findall(text)) % 2 == 0:
        text = _DOLLAR.sub("", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _LETTER_AS_UNIT.sub(lambda unit: rf"\text{{{_UNIT_OF_LETTER[unit[1]]}", " ".join(text.split()))
    text = " ".join(_TEXT.sub(r" \1 ", _TEXT.sub(r" \1 ", text)).split())
    return re.sub(r" ?(?:%|\bper ?cent\b)", "%", text)


def squeezed(text: str) -> str:
    """Without the spaces that mean nothing. Those between two digits stay."""
    return re.sub(r"(?<![0-9]) | (?![0-9])", "", text)


def find_words(text: str) -> Iterator[re.Match[str]]:
    """The runs of letters that are words, as opposed to commands and to products such as `xy`, `abc` and `mgh`."""
    for run in _LETTERS.finditer(text):
        before, after = text[max(run.start() - 2, 0) : run.start()], text[run.end() : run.end() + 2]
        in_formula = re.search(r"(?:[0-9]|[-+*/^_{] ?)$", before) or re.match(r" ?[-+*/^_}]", after)
        is_hyphenated = re.search(r"[a-zA-Z]-$", before) or re.match(r"-[a-zA-Z]", after)
        if _is_word(run[0]) and (is_hyphenated or not in_formula or not run[0].isascii()):
            yield run


def has_words(text: str) -> bool:
    return any(find_words(text))


def _is_word(letters: str) -> bool:
    if letters.startswith("\\") or re.fullmatch(FUNCTIONS, letters):
        return False
    if not letters.isascii():
        return not re.fullmatch("[a-zA-Z\u0391-\u03c9]+", letters)  # Greek letters are variables
    if len(letters) < 3:
        return _SHORT_WORD.fullmatch(letters) is not None
    return letters.isupper() or (letters not in string.ascii_lowercase and bool(re.search("(?i)[aeiouy]", letters)))


def has_variables(text: str) -> bool:
    constants = (
        rf"\\?(?:{FUNCTIONS})|\\(?:frac|binom|times|cdot|div|pm|infty|[lr](?:floor|ceil))|(?<=[0-9])e(?=-?[0-9])"
    )
    return re.search(r"[^\W\d_]", re.sub(constants, "", text)) is not None


def split(text: str, separator: str) -> list[str]:
    """The parts of `text` between the matches of a pattern that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(f"{_BRACKET}|{separator}", text):
        depth += bool(token["open"]) - bool(token["close"])
        if depth == 0 and not token["close"] and not token["open"]:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def enclosed(text: str) -> tuple[str, str] | None:
    """The brackets and the inside of a text that one pair encloses. They need not be of one kind, as in "[1, 2)"."""
    tokens, depth = list(re.finditer(_BRACKET, text)), 0
    if len(tokens) < 2 or tokens[0].start() > 0 or tokens[-1].end() < len(text) or tokens[0][0] == r"\begin":
        return None
    for token in tokens:
        depth += 1 if token["open"] else -1
        if (depth <= 0) != (token is tokens[-1]):
            return None
    brackets = (tokens[0][0] + tokens[-1][0]).replace(r"\langle", "<").replace(r"\rangle", ">").replace("\\", "")
    return brackets, text[tokens[0].end() : tokens[-1].start()].strip()


def without_separators(text: str) -> str:
    """Without the commas that part thousands."""
    return THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
