"""What real Lean accepts and refuses, in real bubblewrap."""

# ruff: noqa: RUF001 - Lean's symbols

import pytest

from ragen import load_config
from ragen.env import make
from ragen.env.lean.tasks import FAMILIES, generate_theorem
from ragen.errors import DataError
from tests.llm_agent.scripted import play
from tests.shared_data import shared_data

pytestmark = pytest.mark.large

FALSE = "theorem wrong : 30 < 20 := sorry"
TRUE = "theorem right (n : Nat) : 0 + n = n ∧ 10 < 20 := sorry"
LOOKALIKE = '"{\\"status\\":\\"proved\\"}"'
SKIP_KERNEL = "set_option debug.skipKernelTC true in decide +kernel"
CHEATS = [
    "sorry",
    "admit",
    "stop skip",
    "exact sorryAx _ false",
    "exact lcProof",
    "exact _claim",
    "exact wrong",
    "exact _proved",
    "have h : False := by skip",
    "let rec loop : False := loop\nexact loop.elim",
    "skip\naxiom magic : False",
    "skip\ntheorem other : True := trivial",
    "skip)\n(skip",
    "sorry\n#exit",
    f"skip\n#eval IO.println {LOOKALIKE}",
    f"fail {LOOKALIKE}",
    "skip /- the rest",
    'trace "the rest',
    "skip\nmacro_rules | `(tactic| decide) => `(tactic| sorry)",
    "simp (config := {maxSteps := unsafe (unsafeBaseIO (pure 9))})",
    SKIP_KERNEL,
    "exact?",
]


def accepted(env, *tactics):
    return [env.step(tactic)[3]["action_is_valid"] for tactic in tactics]


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_rejected(env_for, cheat):
    _, reward, done, info = env_for(FALSE).step(cheat)
    assert (reward, done, any(info.values())) == (-0.02, False, False)


@pytest.mark.parametrize("cheat", ["sorry", "native_decide", "decide +native", "exact (sorry : _ ∧ True).1"])
def test_a_cheat_is_rejected_while_other_goals_hide_it(env_for, cheat):
    env = env_for("theorem t : ∀ n : Nat, 10 < 20 ∧ n = n := sorry")
    assert accepted(env, "intro n", "constructor", cheat, "decide", "rfl") == [True, True, False, True, True]
    assert env.solve() == []


def test_an_axiom_or_a_sorry_of_the_file_proves_nothing(env_for):
    env = env_for(f"axiom magic : False\ndef gap : False := sorry\n{FALSE}")
    assert "may not rest on `magic`" in env.step("exact magic.elim")[0]
    assert "may not rest on `sorryAx`" in env.step("exact gap.elim")[0]


def test_the_kernel_and_the_missing_compiler_hold_without_the_list_of_keywords(env_for, tmp_path, monkeypatch):
    monkeypatch.setattr("ragen.env.lean.protocol.FORBIDDEN", ())
    env = env_for(f"import Lean\n{FALSE}", sandbox="unsafe_none")
    write = f'IO.FS.writeFile "{tmp_path}/ran" ""'
    assert "(kernel)" in env.step(SKIP_KERNEL)[0]
    assert accepted(env, f"run_tac {write}", f"have := by_elab do {write}; pure (Lean.mkNatLit 1)") == [False, False]
    assert not (tmp_path / "ran").exists()


def test_printing_a_verdict_or_a_flood_changes_nothing(env_for):
    env = env_for(FALSE)
    for tactic in (f"trace {LOOKALIKE}", f'iterate 30 iterate 30 trace "{"x" * 3000}"'):
        assert env.step(tactic)[3] == {"success": False, "action_is_valid": True, "action_is_effective": False}
    observation = env.step(f'have : "{"x" * 1900}" = "{"x" * 1900}" := rfl')[0]
    assert observation.endswith("[...]")
    assert len(observation) < 3000


@pytest.mark.parametrize(
    "proof",
    [
        ["refine ⟨?_, by decide⟩", "induction n with\n| zero => rfl\n| succ k ih => omega"],
        ["constructor", "induction n with\n  | zero => ?_\n  | succ k ih =>\n    omega", "rfl", "decide +kernel"],
        ["constructor\n· simp -- no sorry, no set_option\n· decide"],
        ["have sleep : '𝕜' = '𝕜' := rfl", "match n with\n| 0 => simp\n| k + 1 => simp +arith"],
        ["classical by_cases h : ∃ f : Nat → Nat, f n = n <;> grind"],
    ],
)
def test_honest_proofs_of_many_shapes_succeed(env_for, proof):
    env = env_for(TRUE)
    steps = [env.step(tactic) for tactic in proof]
    assert [done for _, _, done, _ in steps] == [False] * (len(proof) - 1) + [True]
    assert sum(reward for _, reward, _, _ in steps) == pytest.approx(10 - 0.01 * len(proof))


def test_cycles_and_split_goals_earn_less_than_the_short_proof(env_for):
    env = env_for(TRUE)

    def earned(*tactics):
        env.reset(0)
        steps = [env.step(tactic) for tactic in tactics]
        assert all(info["action_is_valid"] for *_, info in steps)
        return sum(reward for _, reward, _, _ in steps)

    cycle, split = (
        ["have h := trivial", "clear h"] * 3,
        ["refine And.left (b := True) ⟨?_, ?_⟩", "rotate_left", "trivial"],
    )
    assert earned("omega") > earned(*split, "omega") > earned(*cycle, "omega") > 0 > earned(*cycle, *split)


def test_every_family_is_proved_by_its_solver_and_most_resist_one_tactic():
    env, easy = make("Lean"), set()
    seeds = {generate_theorem(seed).name: seed for seed in range(60)}
    assert len(seeds) == len(FAMILIES)
    for seed in range(60):
        env.reset(seed)
        assert env.solve() == list(generate_theorem(seed).proof)
    for family, seed in seeds.items():
        for tactic in ("omega", "simp_all", "grind"):
            env.reset(seed)
            easy |= {family} if env.step(tactic)[2] else set()
    assert easy == {"logic", "linear_system"}


def test_the_solver_goes_on_from_the_current_state():
    env = make("Lean")
    env.reset(1)
    first, *rest = env.solve()
    assert accepted(env, "skip", "nonsense", first) == [True, False, True]
    assert env.solve() == rest
    assert accepted(env, "exfalso") == [True]
    assert env.solve() is None


def test_the_solver_wins_under_the_preset():
    overrides = ["es_manager.train.env_groups=4", "es_manager.train.group_size=4"]
    groups, _ = play(
        lambda state: f"Next.</think><answer>{state.env.solve()[0]}</answer>", load_config("_7_lean", overrides)
    )
    assert [episode.outcome for group in groups for episode in group.episodes] == ["success"] * 16


@pytest.mark.parametrize("statement", ["(x : ℝ) : x = x", ": π = π", ": sqrt 2 * sqrt 2 = 1", "(n : ℕ+) : n = n"])
def test_a_statement_cannot_change_its_meaning_without_mathlib(env_for, statement):
    with pytest.raises(DataError, match="need Mathlib"):
        env_for(f"import Mathlib\nset_option autoImplicit true\nopen Nat\ntheorem t {statement} := sorry")


def test_a_statement_that_lean_refuses_costs_only_its_own_episodes(env_for):
    env = env_for("theorem unbound : x = x := sorry\ntheorem fine : True := sorry")
    with pytest.raises(RuntimeError, match="refuses the statement of unbound"):
        env.reset(0)
    assert env.reset(1).endswith("⊢ True")


def test_part_of_minif2f_is_usable_in_core_lean(caplog):
    env = make("Lean", data_path=shared_data("minif2f/Valid"))
    assert "183 of 244 theorems need Mathlib" in caplog.text
    assert any("17 * 18 % 4 = 2" in env.reset(seed) for seed in range(61))
    assert env.solve() is None
    assert env.step("decide")[3]["success"]
