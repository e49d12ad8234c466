import psutil
import pytest

from ragen.env import make
from ragen.env.lean.checker import CachedChecker
from ragen.env.lean.protocol import EXHAUSTED, LeanOutage, LeanVerdict


class PretendLean:
    """Has no Mathlib. `done` proves anything, `skip` changes nothing, and `bad`, `slow` and `outage` do as named."""

    def __init__(self):
        self.requests = []

    def has(self, module):
        return False

    def judge(self, request):
        self.requests.append(request)
        if "Real" in request.theorem.signature:
            return LeanVerdict("bad_statement", "unknown identifier")
        match request.tactics[-1:]:
            case ("done",):
                return LeanVerdict("proved")
            case ("bad",):
                return LeanVerdict("rejected", "no " * 1000)
            case ("slow",):
                return EXHAUSTED
            case ("outage",):
                raise LeanOutage("Lean is gone")
        return LeanVerdict("open", f"⊢ goal {sum(tactic != 'skip' for tactic in request.tactics)}")


@pytest.fixture(autouse=True, scope="module")
def end_warm_processes():
    """Each setting has a pool of its own, which would hold its memory until the last test."""
    yield
    for child in psutil.Process().children(recursive=True):
        if child.name() == "lean":
            child.kill()


@pytest.fixture
def pretend_lean(monkeypatch):
    checker = CachedChecker(PretendLean())
    monkeypatch.setattr("ragen.env.lean.env.checker_for", lambda config: checker)
    return checker.lean


@pytest.fixture
def env_for(tmp_path):
    """Builds an environment whose one task is the theorem in `source`."""

    def build(source, **settings):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.lean"
        path.write_text(source, encoding="utf-8")
        return make("Lean", data_path=path, **settings)

    return build
