"""What holds for both kinds of sandbox. Each program would also end by itself, and soon."""

import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from ragen.env.sandbox import Limits, Result, Sandbox, SandboxError, run_python
from ragen.env.sandbox.process import PYTHON
from ragen.env.sandbox.sandbox import _remedy
from ragen.errors import ConfigError
from ragen.llm_agent.time_limit import TimedOut, call_within
from tests.support import ROOT

BUBBLEWRAP = pytest.param("bubblewrap", marks=pytest.mark.large)
# Plain runs get `unsafe_none`, and only where the program is harmless and quick.
harmless = pytest.mark.parametrize("kind", [BUBBLEWRAP, "unsafe_none"])
greedy = pytest.mark.parametrize("kind", [BUBBLEWRAP, pytest.param("unsafe_none", marks=pytest.mark.large)])


@pytest.fixture
def nap():
    """A length of sleep by which this test's processes can be told from all others."""
    return f"60.{secrets.randbelow(10**9)}"


def sleepers(nap):
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", nap]]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@harmless
def test_a_program_gets_its_input_files_and_environment(kind):
    script = 'cat - a/b.txt; echo "$WORD" >&2; exit 7'
    result = Sandbox(kind).run(["sh", "-c", script], "é ", {"a/b.txt": "file"}, {"WORD": "word"})
    assert result == Result("é file", "word\n", 7, None)


@harmless
def test_python_has_its_standard_library_and_nothing_else(kind):
    code = "import zlib\nprint(len(str(10**5000)), __name__)\ntry: import numpy\nexcept ImportError: exit(3)"
    assert run_python(code, kind=kind) == Result("5001 __main__\n", "", 3)


@harmless
def test_input_may_be_large_unread_or_not_unicode(kind):
    assert run_python("print(input()[:3])", "a\ud800\0\n" + "x" * 5_000_000, kind).stdout == "a?\0\n"


@harmless
def test_hashes_repeat_and_secrets_stay_outside(kind, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    first, second = (run_python("import os; print(hash('a'), 'SOME_API_KEY' in os.environ)", kind=kind) for _ in "12")
    assert first == second
    assert first.stdout.endswith("False\n")


@harmless
def test_a_signal_shows_in_the_exit_code(kind):
    assert Sandbox(kind).run(["sh", "-c", "kill -TERM $$"]) == Result("", "", -15, None)


@harmless
def test_a_program_that_cannot_start_raises(kind):
    with pytest.raises(SandboxError, match="cannot start no-such-program"):
        Sandbox(kind).run(["no-such-program"])
    with pytest.raises(SandboxError, match="cannot start no-such-program"):
        Sandbox(kind).start(["no-such-program"])


@harmless
def test_a_long_lived_program_outlives_its_thread_and_its_time_limit(kind):
    with ThreadPoolExecutor(1) as pool:
        process = pool.submit(Sandbox(kind, Limits(seconds=0.01)).start, ["cat"]).result()
    time.sleep(0.3)
    process.stdin.write(b"still here\n")
    process.stdin.flush()
    assert (process.stdout.readline(), process.alive) == (b"still here\n", True)
    process.kill()
    process.kill()
    assert not process.alive


@greedy
@pytest.mark.parametrize(
    "code",
    [
        "while time.process_time() < 20: pass",
        "time.sleep(20)",
        "os.close(1); os.close(2); time.sleep(20)",
        "if os.fork(): os.wait()\nwhile time.process_time() < 20: pass",
    ],
    ids=["loops", "sleeps", "closes its output", "loops in a child"],
)
def test_time_is_limited(kind, code):
    result = run_python(f"import os, time\n{code}", "", kind, Limits(seconds=0.3))
    assert (result.exceeded, result.exit_code) == ("time", -9)


@greedy
@pytest.mark.parametrize(
    "code",
    [
        "held = [b'x' * 2**20 for _ in range(400)]",
        "os.fork(); os.fork(); held = b'x' * 30 * 2**20",
        "for name in range(20): open(str(name), 'wb').write(b'x' * 10 * 2**20)",
    ],
    ids=["in one process", "across processes", "in files"],
)
def test_memory_is_limited(kind, code):
    result = run_python(f"import os, time\n{code}\ntime.sleep(10)", "", kind, Limits(seconds=30, memory_mb=64))
    assert result.exceeded == "memory"


@greedy
def test_reserved_addresses_and_threads_are_not_charged(kind):
    code = """
import mmap, threading, time
reserved = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE)
held = b'x' * 20 * 2**20
for _ in range(8): threading.Thread(target=time.sleep, args=[0.3]).start()
"""
    assert run_python(code, "", kind, Limits(memory_mb=64)) == Result("", "", 0)


@greedy
def test_a_long_lived_program_is_held_to_its_memory(kind):
    code = "import time; held = b'x' * 200 * 2**20; time.sleep(10)"
    process = Sandbox(kind, Limits(memory_mb=64)).start([PYTHON, "-c", code])
    assert (process.stdout.read(), process.wait()) == (b"", (-9, "memory"))
    process.kill()


@greedy
@pytest.mark.parametrize("stream", [1, 2])
def test_output_is_limited(kind, stream):
    result = run_python(
        f"import os\nfor _ in range(10**5): os.write({stream}, b'x' * 999)", "", kind, Limits(output_kb=4)
    )
    assert (result.exceeded, result.stdout + result.stderr) == ("output", "x" * 4096)


@harmless
@pytest.mark.parametrize(("size", "exceeded"), [(1024, None), (1025, "output")])
def test_the_limit_on_output_is_exact(kind, size, exceeded):
    assert Sandbox(kind, Limits(output_kb=1)).run(["cat"], "x" * size).exceeded == exceeded


@pytest.mark.large
def test_without_isolation_too_many_processes_end_the_program(nap):
    script = f"for i in 1 2 3 4 5 6 7 8; do sleep {nap} & done; sleep 10"
    assert Sandbox("unsafe_none", Limits(seconds=30, processes=4)).run(["sh", "-c", script]) == Result("", "", -9)
    assert eventually(lambda: not sleepers(nap))


@harmless
def test_a_background_child_ends_with_its_parent(kind, nap):
    assert Sandbox(kind).run(["sh", "-c", f"sleep {nap} & sleep 0.1; echo done"]) == Result("done\n", "", 0)
    assert eventually(lambda: not sleepers(nap))


@greedy
def test_kill_ends_the_whole_tree(kind, nap):
    process = Sandbox(kind).start(["sh", "-c", f"sleep {nap} & sleep {nap}"])
    assert eventually(lambda: len(sleepers(nap)) == 2)
    process.kill()
    assert eventually(lambda: not sleepers(nap))


@greedy
@pytest.mark.parametrize("in_thread", [False, True])
def test_a_caller_that_is_interrupted_leaves_no_child(kind, nap, in_thread):
    sandbox = Sandbox(kind, Limits(seconds=100))

    def call():
        call_within(1, lambda: sandbox.run(["sleep", nap]))

    with ThreadPoolExecutor(1) as pool, pytest.raises(TimedOut):
        pool.submit(call).result() if in_thread else call()
    assert eventually(lambda: not sleepers(nap))


@greedy
def test_a_trainer_that_is_killed_leaves_no_child(kind, nap):
    code = f"from ragen.env.sandbox import *; Sandbox({kind!r}, Limits(seconds=100)).run(['sleep', '{nap}'])"
    with subprocess.Popen([sys.executable, "-c", code]) as trainer:
        started = eventually(lambda: sleepers(nap))
        trainer.kill()
    assert started
    assert eventually(lambda: not sleepers(nap))


@greedy
def test_a_warden_that_dies_raises(kind, nap, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # nobody is left to remove the working folder
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(Sandbox(kind, Limits(seconds=100)).run, ["sleep", nap])
        [program] = eventually(lambda: sleepers(nap))
        program.parent().kill()
        with pytest.raises(SandboxError):
            run.result()
    if kind == "unsafe_none":
        program.kill()
    assert eventually(lambda: not sleepers(nap))


@greedy
def test_a_crowd_of_callers_times_nobody_out(kind):
    code = "import time\nwhile time.process_time() < 0.1: pass\nprint(input())"
    with ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda number: run_python(code, str(number), kind, Limits(seconds=0.5)), range(32))
    assert list(results) == [Result(f"{number}\n", "", 0) for number in range(32)]


@pytest.mark.large
def test_waiting_for_a_core_is_not_charged():
    core = min(os.sched_getaffinity(0))
    spin = f"import os, time\nos.sched_setaffinity(0, [{core}])\nwhile time.process_time() < %s: pass"
    sandbox = Sandbox("bubblewrap", Limits(seconds=0.8))
    rivals = [sandbox.start([PYTHON, "-c", spin % 5]) for _ in range(4)]
    result = sandbox.run([PYTHON, "-c", spin % 0.4])
    for rival in rivals:
        rival.kill()
    assert result == Result("", "", 0)


def test_the_working_folder_is_removed():
    folder = Sandbox("unsafe_none").run(["pwd"], files={"a": "b"}).stdout.strip()
    assert "ragen-" in folder
    assert not Path(folder).exists()


def test_files_stay_in_the_working_folder():
    with pytest.raises(ValueError, match="outside the working folder"):
        Sandbox("unsafe_none").run(["true"], files={"../a": ""})


@pytest.mark.parametrize("bad", [{"seconds": 0}, {"seconds": float("nan")}, {"memory_mb": -1}, {"processes": 0}])
def test_limits_are_positive(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        Limits(**bad)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ConfigError, match="Did you mean 'unsafe_none'"):
        Sandbox("unsafe")


@pytest.mark.parametrize("bwrap", [None, "echo 'bwrap: No permissions to create a namespace' >&2; exit 1"])
def test_without_bubblewrap_the_error_names_the_fix_and_the_opt_out_warns_once(tmp_path, bwrap):
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}")
        (tmp_path / "bwrap").chmod(0o755)
    code = "import ragen.env.sandbox.sandbox as s; s._APPARMOR_SWITCH /= 'absent'\n"
    code += "from ragen.env.sandbox import *; Sandbox('unsafe_none'); Sandbox('unsafe_none'); run_python('print(1)')"
    said = subprocess.run(
        [sys.executable, "-c", code], env={"PATH": str(tmp_path)}, capture_output=True, text=True
    ).stderr
    assert said.count("The sandbox is unsafe_none") == 1
    error = said.splitlines()[-1]
    for words in ("ConfigError", "apt install bubblewrap", "`sandbox: unsafe_none`"):
        assert words in error
    assert ("No permissions" if bwrap else "no bwrap") in error


def test_where_apparmor_restricts_namespaces_the_error_gives_the_command_of_the_docs(tmp_path, monkeypatch):
    (tmp_path / "switch").write_text("1\n")
    monkeypatch.setattr("ragen.env.sandbox.sandbox._APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(shutil, "which", lambda name: "/usr/bin/bwrap")
    [command] = re.findall("`(.*)`", _remedy())
    page = " ".join((ROOT / "docs" / "sandbox.md").read_text().replace("\\\n", "").split())
    assert "userns," in command and command in page


@pytest.mark.large
def test_scratch_folders_are_writable_under_a_bubblewrap_that_knows_no_perms(tmp_path, monkeypatch):
    refuse = 'for word; do [ "$word" != --perms ] || { echo "bwrap: Unknown option --perms" >&2; exit 1; }; done'
    (tmp_path / "bwrap").write_text(f'#!/bin/sh\n{refuse}\nexec {shutil.which("bwrap")} "$@"')
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_python("for folder in ('/tmp', '/dev/shm'): print(open(folder + '/a', 'w').write('abc'))")
    assert (result.stdout, result.exit_code) == ("3\n3\n", 0)
