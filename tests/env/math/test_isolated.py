"""The helper process, with `Tricks` as the library that it runs."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ragen.env.isolated import GaveUp, Helper
from ragen.errors import ConfigError

ROOT = Path(__file__).parents[3]
TRICKS = ["tests.env.math.tricks:Tricks"]


@pytest.fixture(scope="module")
def helper():
    helper = Helper()
    yield helper
    helper.close()


def test_what_a_call_prints_or_changes_is_gone_afterwards(helper, capfd):
    assert [helper.call(TRICKS, "count", ["\ud800\n"], 5) for _ in range(2)] == [[1, "\ud800\n"]] * 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "trick", ["spin_in_c", pytest.param("allocate", marks=pytest.mark.skipif("sys.platform != 'linux'"))]
)
def test_a_greedy_call_is_given_up_with_no_restart(helper, trick):
    before = helper.call(TRICKS, "helper_id", [], 5)
    with pytest.raises(GaveUp):
        helper.call(TRICKS, trick, [], 0.2)
    assert helper.call(TRICKS, "helper_id", [], 5) == before


def test_waiting_is_not_charged(helper):
    assert helper.call(TRICKS, "sleep", [0.4], 0.2) is None


@pytest.mark.parametrize(
    ("trick", "error"),
    [("refuse", ConfigError), ("fail", RuntimeError), ("be_killed", RuntimeError), ("kill_helper", RuntimeError)],
)
def test_a_fault_is_not_taken_for_a_verdict(helper, trick, error):
    with pytest.raises(error):
        helper.call(TRICKS, trick, [], 5)
    assert helper.call(TRICKS, "count", ["next"], 5) == [1, "next"]


def test_an_interrupted_call_does_not_answer_the_next(helper):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            helper.call(TRICKS, "signal", [os.getpid(), signal.SIGUSR1], 5)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert helper.call(TRICKS, "count", ["next"], 5) == [1, "next"]


def test_folders_named_like_libraries_shadow_nothing(monkeypatch):
    monkeypatch.chdir(ROOT / "ragen" / "env")
    helper = Helper()
    assert not Path(helper.call(TRICKS, "origin", ["gymnasium"], 5)).is_relative_to(ROOT / "ragen")
    helper.close()


def test_the_helper_skips_the_users_script_and_ends_with_it(tmp_path):
    script, ids = tmp_path / "unguarded.py", tmp_path / "ids"
    script.write_text(
        "import os\nfrom ragen.env.isolated import Helper\nprint('ran', flush=True)\n"
        f"Helper().call({TRICKS}, 'outlive', [os.getpid(), {str(ids)!r}], 5)"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert (run.returncode, run.stdout) == (-signal.SIGKILL, "ran\n")
    deadline = time.monotonic() + 20
    while any(map(is_running, map(int, ids.read_text().split()))):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
