"""The pool of real Lean processes: limits, deaths, and where Lean is found."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ragen.env.lean.local import find_toolchain
from ragen.env.lean.protocol import LeanOutage

pytestmark = pytest.mark.large

TRUE = "theorem right : 10 < 20 := sorry"
TIMEOUT_REWARD = pytest.approx(-0.04)


def leans(parent=None):
    return {child for child in (parent or psutil.Process()).children(recursive=True) if child.name() == "lean"}


def test_an_endless_loop_runs_out_of_heartbeats_and_leaves_its_process_warm(env_for):
    env = env_for(f"set_option maxHeartbeats 0\n{TRUE}", max_heartbeats=500)
    env.reset(0)
    before = leans()
    assert env.step("repeat skip")[1] == TIMEOUT_REWARD
    assert env.step("decide")[3]["success"]
    assert leans() == before


def test_threads_share_a_process_that_is_replaced_when_it_dies_or_takes_too_long(env_for):
    others = leans()
    envs = [env_for(TRUE, processes=1, request_timeout=4, max_heartbeats=10**7) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        steps = threads.map(lambda n: envs[n].step(f"have h{n} := trivial"), range(4))
        assert [f"h{n} : True" in step[0] for n, step in enumerate(steps)] == [True] * 4
    [first] = leans() - others
    first.kill()
    assert envs[0].step("skip")[3]["action_is_valid"]
    assert envs[0].step("repeat skip")[1] == TIMEOUT_REWARD
    assert leans() == others
    assert envs[0].step("decide")[3]["success"]


def test_a_tactic_that_runs_out_of_memory_is_rejected(env_for):
    env = env_for(TRUE, memory_mb=600)
    huge = "1 <<< 4000000000"  # 500 MB
    assert env.step(f"have : {huge} + 1 ≠ {huge} := by decide +kernel")[1] == TIMEOUT_REWARD
    assert env.step("decide")[3]["success"]


def test_a_lean_that_cannot_start_is_an_outage(env_for):
    with pytest.raises(LeanOutage, match="memory_mb"):
        env_for(TRUE, memory_mb=20).step("decide")


@pytest.mark.parametrize(
    ("ending", "outage"),
    [("kill -SEGV $$", None), ("kill -KILL $$", "from outside"), ("yes | tr -d '\\n'", "not a verdict")],
)
def test_only_a_crash_is_the_tactics_fault(env_for, tmp_path, ending, outage):
    (program := tmp_path / "pretend" / "bin" / "lean").parent.mkdir(parents=True)
    program.write_text(
        f"""#!/bin/sh
        [ "$1" != --print-prefix ] || exec echo {program.parents[1]}
        while read -r request; do case $request in
            *True.intro*) echo '{{"status": "proved"}}' ;;
            *'"decide"'*) {ending} ;;
            *) echo '{{"status": "open", "text": "goal"}}' ;;
        esac; done"""
    )
    program.chmod(0o755)
    env = env_for(TRUE, lean_path=program)
    if outage is None:
        assert env.step("decide")[1] == TIMEOUT_REWARD
    else:
        with pytest.raises(LeanOutage, match=outage):
            env.step("decide")
    assert env.step("skip")[3]["action_is_valid"]


def test_lean_ends_with_the_trainer():
    script = "from ragen.env import make; make('Lean').reset(0); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        [lean] = leans(psutil.Process(trainer.pid))
        trainer.kill()
    deadline = time.monotonic() + 60
    while lean.is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not lean.is_running()


def test_a_lake_project_supplies_mathlib(env_for, tmp_path):
    (project := tmp_path / "project").mkdir()
    (library := tmp_path / "library").mkdir()
    (project / "lakefile.toml").write_text('name = "user"\n[[require]]\nname = "mathlib"\npath = "../library"')
    (library / "lakefile.toml").write_text('name = "mathlib"\n[[lean_lib]]\nname = "Mathlib"')
    (library / "Mathlib.lean").write_text(
        'def Real.twice (n : Nat) := 2 * n\nmacro "halve" : tactic => `(tactic| (unfold Real.twice; omega))'
    )
    lake = find_toolchain(None, None).prefix / "bin" / "lake"
    subprocess.run([lake, "build", "Mathlib"], cwd=project, check=True, timeout=300)
    env = env_for("import Mathlib\nopen Real\ntheorem t (n : Nat) : twice n = n + n := sorry", lean_project=project)
    assert env.step("halve")[3]["success"]


def test_a_shim_on_the_path_leads_to_the_real_lean(tmp_path, monkeypatch):
    real = find_toolchain(None, None)
    (shim := tmp_path / "lean").write_text(f'#!/bin/sh\nexec "{real.prefix}/bin/lean" "$@"')
    shim.chmod(0o755)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "nowhere"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain(None, None) == real
