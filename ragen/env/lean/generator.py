"""Generates theorems of core Lean, each with a proof. Variables keep their names, so a new key is a new theorem."""

# ruff: noqa: RUF001 - Lean's symbols

import random
from collections.abc import Callable

from ragen.env.lean.theorem import Theorem
from ragen.seeds import derive_seed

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
