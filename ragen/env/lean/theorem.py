"""A theorem to prove, and how to read one out of Lean source."""

import dataclasses
import re
from dataclasses import dataclass, field

_COME_WITH_MATHLIB = ("Mathlib", "Aesop", "Batteries")
_CORE_NAMES = str.maketrans({"ℕ": "Nat", "ℤ": "Int", "ℚ": "Rat"})  # noqa: RUF001
_IMPORT = re.compile(r"^[ \t]*import[ \t]+(.+)\n?", re.MULTILINE)
_HEARTBEATS = re.compile(r"set_option\s+maxHeartbeats\s+\d+(\s+in\b)?")
_DECLARATION = re.compile(
    r"^[ \t]*(?:@\[.*?\]\s*)?(?:(?:private|protected)\s+)?(?:(?:theorem|lemma)\s+([^\s(\[{⦃:]*[^\s(\[{⦃:.])|example\b)",
    re.MULTILINE,
)
_END_OF_PROOF = re.compile(r"\n(?!by\b|sorry\b)\S")
_FOR_NEXT_COMMAND = re.compile(r"^.*\bin\s*\Z", re.MULTILINE)
"""Such as `open Nat in`."""
_STRING = r'"(?:\\.|[^"\\])*"'


@dataclass(frozen=True, eq=False)
class Preamble:
    """What comes before a theorem in its file. It compares as the text that `str` gives.

    The theorems of a file share its pieces. With a text each, their memory would grow with the square of the file.
    """

    pieces: list[str] = field(repr=False)
    count: int
    """How many of them come before this theorem."""
    own: str
    """What follows them, and may end in a command for this theorem alone."""
    in_core: bool = False

    def __str__(self) -> str:
        text = re.sub(r"\n\s*\n", "\n", "".join([*self.pieces[: self.count], self.own])).strip()
        return _in_core(text) if self.in_core else text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | Preamble) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


@dataclass(frozen=True)
class Theorem:
    name: str
    signature: str
    """All that lies between the name and `:=`."""
    imports: tuple[str, ...] = ()
    preamble: str | Preamble = ""
    informal: str = ""
    proof: tuple[str, ...] = ()
    """Empty where none is known."""

    def key(self) -> str:
        return " ".join(self.signature.translate(_CORE_NAMES).split())

    def needs_mathlib(self) -> bool:
        return any(module.partition(".")[0] == "Mathlib" for module in self.imports)

    def without_mathlib(self) -> "Theorem":
        """The same theorem in core Lean, or else one that Lean refuses.

        `open` goes, since under `open Real Nat` a `sqrt` would turn into that of `Nat`. `set_option` goes, since
        under `autoImplicit` an unknown `π` would turn into a variable.
        """
        before = self.preamble
        return dataclasses.replace(
            self,
            signature=self.signature.translate(_CORE_NAMES),
            imports=tuple(module for module in self.imports if module.partition(".")[0] not in _COME_WITH_MATHLIB),
            preamble=_in_core(before) if isinstance(before, str) else dataclasses.replace(before, in_core=True),
        )


def _in_core(preamble: str) -> str:
    return re.sub(r"^[ \t]*(open|set_option)\b.*", "", preamble, flags=re.MULTILINE).translate(_CORE_NAMES).strip()


def read_theorems(source: str) -> list[Theorem]:
    """The theorems whose proof is missing or has a `sorry`. If there are none, the last theorem, without its proof."""
    source = _HEARTBEATS.sub("", _without_comments(source))
    imports = tuple(dict.fromkeys(module for line in _IMPORT.findall(source) for module in line.split()))
    source = _IMPORT.sub("", source)
    starts = list(_DECLARATION.finditer(source))
    theorems: list[Theorem] = []
    pieces: list[str] = []
    latest = source[: starts[0].start()] if starts else ""
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        text = source[start.end() : following.start() if following else None]
        signature, body = _split_at_proof(text)
        proof = _END_OF_PROOF.split(body, maxsplit=1)[0]
        if re.search(r"\b(sorry|admit)\b|\A\s*(by)?\s*\Z", proof) or not (following or theorems):
            preamble = Preamble(pieces, len(pieces), latest)
            theorems.append(Theorem(start[1] or "example", signature.rstrip(), imports, preamble))
            pieces.append(_FOR_NEXT_COMMAND.sub("", latest))
            latest = body.removeprefix(proof)
        else:
            pieces.append(latest)
            latest = start[0] + text
    return theorems


def _split_at_proof(text: str) -> tuple[str, str]:
    """What is before and after the first `:=` that belongs neither to a bracket nor to a `let`."""
    depth = lets = 0
    for token in re.finditer(rf"{_STRING}|:=|[(\[{{⟨)\]}}⟩]|\b(?:let|have)I?\b", text):
        depth += (token[0] in "([{⟨") - (token[0] in ")]}⟩")
        if depth == 0:
            lets += token[0].isalpha() - (token[0] == ":=")
        if lets < 0:
            return text[: token.start()], text[token.end() :]
    return text, ""


def _without_comments(source: str) -> str:
    kept, depth, position = [], 0, 0
    in_code, in_comment = re.compile(rf"{_STRING}|--.*|/-"), re.compile("/-|-/")
    while token := (in_comment if depth else in_code).search(source, position):
        if depth == 0:
            kept.append(source[position : token.end() if token[0].startswith('"') else token.start()])
        depth += (token[0] == "/-") - (token[0] == "-/")
        position = token.end()
    return "".join(kept) + ("" if depth else source[position:])
