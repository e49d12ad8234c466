"""The theorems to prove: loaded from `.lean` files or a table, or generated in core Lean with a known proof.

Of loaded theorems, only those that this Lean can state are kept. Generated ones always use the same names for their
variables, so a new key really is a new theorem.
"""

import dataclasses
import itertools
import logging

# ruff: noqa: RUF001 - Lean's symbols
import random
from collections.abc import Callable, Iterator

from ragen.env.data import Column, Dataset, TaskPool, once_per_process
from ragen.env.data.files import read_text
from ragen.env.lean.checker import CachedChecker
from ragen.env.lean.config import SUFFIXES
from ragen.env.lean.protocol import ProofRequest
from ragen.env.lean.theorem import Theorem, read_theorems
from ragen.errors import ConfigError, DataError
from ragen.seeds import derive_seed

log = logging.getLogger(__name__)

DEFAULT_IMPORTS = ("Mathlib", "Aesop")
"""For a table's row that names none."""
_COLUMNS = (
    Column("formal_statement"),
    Column("natural_language_statement", ("informal_statement", "informal_stmt"), optional=True),
    Column("name", ("id",), optional=True),
    Column("header", optional=True),
)
_GET_MATHLIB = "Build external/lean (docs/environments/lean.md) and set env_config.lean_project, or set server_url."


@once_per_process
def load_theorems(dataset: Dataset, checker: CachedChecker, heartbeats: int) -> TaskPool[Theorem]:
    theorems, has_mathlib = read_dataset(dataset), checker.lean.has("Mathlib")
    kept, dropped = [], []
    for theorem in theorems:
        lacks_mathlib = theorem.needs_mathlib() and not has_mathlib
        usable = theorem.without_mathlib() if lacks_mathlib else theorem
        for module in itertools.filterfalse(checker.lean.has, usable.imports):
            raise DataError(
                f"{dataset}: {theorem.name} imports {module}, which Lean cannot find. "
                "Set env_config.lean_project to a Lake project that has it, and run `lake build` there."
            )
        if lacks_mathlib and not _can_state(usable, checker, heartbeats):
            dropped.append(theorem.name)
        else:
            kept.append(usable)
    if dropped:
        names = ", ".join(dropped[:3]) + (", ..." if len(dropped) > 3 else "")
        news = f"{dataset}: {len(dropped)} of {len(theorems)} theorems need Mathlib, which is not here ({names})."
        if not kept:
            raise DataError(f"{news} {_GET_MATHLIB}")
        log.warning("%s The other %d are used, in core Lean. %s", news, len(kept), _GET_MATHLIB)
    return TaskPool(kept, Theorem.key, source=str(dataset))


def read_dataset(dataset: Dataset) -> list[Theorem]:
    files = dataset.files(SUFFIXES)
    if not all(file.suffix.lower() == ".lean" for file in files):
        return list(_from_table(dataset))
    if dataset.renamed:
        raise ConfigError(f"env_config.columns applies to a table, but {dataset} is Lean source. Remove it.")
    theorems = (theorem for file in files for theorem in _from_source(read_text(file), str(file)))
    return list(itertools.islice(theorems, dataset.max_rows))


def _can_state(theorem: Theorem, checker: CachedChecker, heartbeats: int) -> bool:
    """Lean would also refuse the real and the complex numbers, but can take many seconds over it."""
    if not {"ℝ", "ℂ"}.isdisjoint(theorem.signature):
        return False
    return checker.check(ProofRequest(theorem, (), heartbeats)).status == "open"


def _from_table(dataset: Dataset) -> Iterator[Theorem]:
    for row in dataset.rows(*_COLUMNS):
        source = f"{row.text('header', required=False)}\n{row.text('formal_statement')}"
        for theorem in _from_source(source, row.where):
            yield dataclasses.replace(
                theorem,
                name=row.text("name", required=False) or theorem.name,
                imports=theorem.imports or DEFAULT_IMPORTS,
                informal=row.text("natural_language_statement", required=False),
            )


def _from_source(source: str, where: str) -> list[Theorem]:
    # Text that was copied from a web page has no-break spaces, which Lean refuses.
    source = "\n".join(line.rstrip(" ") for line in source.replace("\N{NO-BREAK SPACE}", " ").split("\n"))
    if not (theorems := read_theorems(source)):
        raise DataError(f"{where}: there is no theorem. Write one as `theorem name (n : Nat) : n = n := by sorry`.")
    return theorems


Drawn = tuple[str, list[str]]
"""A signature and its proof."""

_TAUTOLOGIES = (
    ("(f : {A} → {B}) (g : {B} → {C}) : {A} → {C}", ["intro a", "exact g (f a)"]),
    ("(f : {A} → {C}) (h : {A} ∧ {B}) : {B} ∧ {C}", ["constructor", "exact h.2", "exact f h.1"]),
    ("(f : {A} → {B}) (g : {B} → ¬{C}) (c : {C}) : ¬{A}", ["intro a", "exact g (f a) c"]),
    ("(f : {A} → {C}) (g : {B} → {C}) : {A} ∨ {B} → {C}", ["rintro (a | b)", "exact f a", "exact g b"]),
)


def generate_theorem(seed: int) -> Theorem:
    rng = random.Random(derive_seed("lean", seed))
    family = rng.choice(FAMILIES)
    signature, proof = family(rng)
    return Theorem(family.__name__, f" {signature}", proof=tuple(proof))


def logic(rng: random.Random) -> Drawn:
    signature, proof = rng.choice(_TAUTOLOGIES)
    parts = {name: "({1} {0} {2})".format(rng.choice("∧∨→↔"), *rng.sample("pqrs", 2)) for name in "ABC"}
    return f"(p q r s : Prop) {signature.format(**parts)}", proof


def linear_system(rng: random.Random) -> Drawn:
    x, y, a, b = rng.randint(1, 30), rng.randint(1, 30), rng.randint(2, 9), rng.randint(2, 9)
    return f"(x y : Int) (h : {a} * x + y = {a * x + y}) (k : x - {b} * y = {x - b * y}) : x = {x}", ["omega"]


def factors(rng: random.Random) -> Drawn:
    x, y = rng.randint(2, 60), rng.randint(2, 60)
    return f": ∃ x y : Nat, x * y = {x * y} ∧ x + y = {x + y}", [f"refine ⟨{x}, {y}, ?_⟩", "decide"]


def unbounded(rng: random.Random) -> Drawn:
    gap, modulus = rng.randint(1, 50), rng.randint(3, 20)
    rest = rng.randrange(modulus)
    proof = ["intro n", f"refine ⟨{modulus} * (n + {gap + 1}) + {rest}, ?_⟩", "omega"]
    return f": ∀ n : Nat, ∃ m, n + {gap} < m ∧ m % {modulus} = {rest}", proof


def closed_form(rng: random.Random) -> Drawn:
    first, factor, shift = rng.randint(1, 30), rng.randint(2, 9), rng.randint(1, 9)
    recurrence = _recurrence(first, factor, (factor - 1) * shift)
    proof = ["induction n", "omega", "rw [hs, Nat.pow_succ]", "grind"]
    return f"{recurrence} : f n + {shift} = {first + shift} * {factor} ^ n", proof


def invariant(rng: random.Random) -> Drawn:
    first, factor, modulus = rng.randint(1, 30), rng.randint(2, 9), rng.randint(3, 20)
    added = (1 - factor) * first % modulus or modulus
    proof = ["induction n", "omega", "rw [hs]", "omega"]
    return f"{_recurrence(first, factor, added)} : f n % {modulus} = {first % modulus}", proof


def list_fold(rng: random.Random) -> Drawn:
    a, b, c = rng.randint(2, 20), rng.randint(2, 20), rng.randint(1, 20)
    definition = f"(f : List Nat → Nat) (h0 : f [] = {c}) (hs : ∀ x xs, f (x :: xs) = f xs + {a} * x + {b})"
    proof = ["induction l", "simp [h0]", "simp only [hs, List.sum_cons, List.length_cons]", "omega"]
    return f"{definition} (l : List Nat) : f l = {a} * l.sum + {b} * l.length + {c}", proof


def _recurrence(first: int, factor: int, added: int) -> str:
    return f"(f : Nat → Nat) (h0 : f 0 = {first}) (hs : ∀ n, f (n + 1) = {factor} * f n + {added}) (n : Nat)"


FAMILIES: tuple[Callable[[random.Random], Drawn], ...] = (
    logic, linear_system, factors, unbounded, closed_form, invariant, list_fold,
)  # fmt: skip
