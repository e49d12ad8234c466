"""A theorem to prove, and how to read one out of Lean source."""

import dataclasses
import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Theorem:
    name: str
    signature: str
    """All that lies between the name and `:=`."""
    imports: tuple[str, ...] = ()
    preamble: str = ""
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
        preamble = re.sub(r"^[ \t]*(open|set_option)\b.*", "", self.preamble, flags=re.MULTILINE)
        return dataclasses.replace(
            self,
            signature=self.signature.translate(_CORE_NAMES),
            imports=tuple(module for module in self.imports if module.partition(".")[0] not in _COME_WITH_MATHLIB),
            preamble=preamble.translate(_CORE_NAMES).strip(),
        )


def read_theorems(source: str) -> list[Theorem]:
    """The theorems whose proof is missing or has a `sorry`. If there are none, the last theorem, without its proof."""
    source = _HEARTBEATS.sub("", _without_comments(source))
    imports = tuple(module for line in _IMPORT.findall(source) for module in line.split())
    source = _IMPORT.sub("", source)
    starts = list(_DECLARATION.finditer(source))
    theorems: list[Theorem] = []
    preamble = source[: starts[0].start()] if starts else ""
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        text = source[start.end() : following.start() if following else None]
        signature, body = _split_at_proof(text)
        proof = _END_OF_PROOF.split(body, maxsplit=1)[0]
        if re.search(r"\b(sorry|admit)\b|\A\s*(by)?\s*\Z", proof) or not (following or theorems):
            tidy = re.sub(r"\n\s*\n", "\n", preamble).strip()
            theorems.append(Theorem(start[1] or "example", signature.rstrip(), imports, tidy))
            preamble = _FOR_NEXT_COMMAND.sub("", preamble) + body.removeprefix(proof)
        else:
            preamble += start[0] + text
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
