"""Finds the program in an answer, and runs it on tests.

Each run has a sandbox of its own, which gets the input and never the expected output.
"""

import dataclasses
import functools
import hashlib
import re
import textwrap
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from ragen.env.code_exec.problems import Case
from ragen.env.sandbox import Limits, Result, SandboxKind, run_python

# The quantifiers are possessive, so that a long run of spaces takes linear time.
_BLOCK = re.compile(r"```[ \t]*+(\w*+)[ \t\r]*+\n(.*?)(?:```[ \t\r]*+$|\Z)", re.DOTALL | re.MULTILINE)


def extract_program(answer: str) -> str:
    """The last Markdown block that is marked as Python, or else the first block, or else the whole answer."""
    blocks = _BLOCK.findall(answer)
    marked = [code for language, code in blocks if language.lower().startswith("py")]
    code = marked[-1] if marked else blocks[0][1] if blocks else answer
    return textwrap.dedent(code).strip()


CACHE_SIZE = 10_000
MAX_ERROR_LENGTH = 500
MAX_TIMEOUTS = 3
"""Even with `run_all`, judging stops here. Otherwise an endless loop would cost the time limit for every test."""

# In the sandbox, because hostile text can crash the compiler or keep it busy.
_COMPILE = "import sys; compile(sys.stdin.buffer.read(), 'main.py', 'exec')"


@dataclass(frozen=True)
class JudgeResult:
    """How a program did on a problem's tests."""

    passed: int
    failure: str | None = None
    """What went wrong first."""
    stderr: str = ""
    """The end of what that run wrote. It may quote a hidden test."""
    compiled: bool = True
    is_repeatable: bool = True
    """False if a busy machine may have caused it."""


@dataclass
class _Entry:
    verdict: JudgeResult | None = None
    is_new: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock)


@functools.lru_cache(CACHE_SIZE)
def _cache_entry(digest: bytes) -> _Entry:
    return _Entry()


@dataclass(frozen=True)
class Judge:
    """Runs a program on test cases in a sandbox, and compares what it prints with what is expected."""

    sandbox: SandboxKind
    limits: Limits
    run_all: bool = False
    """Go on after a test has failed."""

    def __call__(self, program: str, cases: Sequence[Case]) -> JudgeResult:
        """The result is cached for the whole process, unless a busy machine may have caused it."""
        entry = _cache_entry(hashlib.sha256(ascii((self, program, cases)).encode()).digest())
        with entry.lock:  # a group's copies of one program arrive together, and wait for the first
            if entry.is_new:
                entry.is_new = False
                return self._fill(entry, program, cases)
        return entry.verdict or self._fill(entry, program, cases)

    def _fill(self, entry: _Entry, program: str, cases: Sequence[Case]) -> JudgeResult:
        verdict = self._check_syntax(program) or self._run_tests(program, cases)
        if verdict.is_repeatable:
            entry.verdict = verdict
        return verdict

    def _check_syntax(self, program: str) -> JudgeResult | None:
        if not program:
            return JudgeResult(0, "no program", compiled=False)
        result = run_python(_COMPILE, program, self.sandbox)
        if result.exit_code == 0:
            return None
        return JudgeResult(0, "does not compile", _error(result), compiled=False, is_repeatable=_is_repeatable(result))

    def _run_tests(self, program: str, cases: Sequence[Case]) -> JudgeResult:
        longest = max(len(case.expected.encode(errors="replace")) for case in cases)
        limits = dataclasses.replace(self.limits, output_kb=self.limits.output_kb + longest // 1024)
        passed = timeouts = 0
        failure, stderr, is_repeatable = None, "", True
        for case in cases:
            result = run_python(program, case.stdin, self.sandbox, limits)
            if (fault := _fault(result, case)) is None:
                passed += 1
                continue
            if failure is None:
                failure, stderr = fault, _error(result)
            is_repeatable &= _is_repeatable(result)
            timeouts += result.exceeded == "time"
            if not self.run_all or timeouts == MAX_TIMEOUTS:
                break
        return JudgeResult(passed, failure, stderr, is_repeatable=is_repeatable)


def _fault(result: Result, case: Case) -> str | None:
    if result.exceeded:
        return f"{result.exceeded} limit exceeded"
    if result.exit_code != 0:
        return "runtime error"
    return None if _lines(result.stdout) == _lines(case.expected) else "wrong answer"


def _lines(output: str) -> list[str]:
    """Space at the end of a line cannot be seen in a problem's examples, and datasets' outputs are full of it."""
    return [line.rstrip() for line in output.strip().split("\n")]


def _error(result: Result) -> str:
    return result.stderr.strip()[-MAX_ERROR_LENGTH:]


def _is_repeatable(result: Result) -> bool:
    """False if the machine may be to blame: the kernel killed the program, or had no memory or process for it."""
    shortages = ("MemoryError", "BlockingIOError", "can't start new thread")
    return result.exit_code >= 0 and not any(words in result.stderr for words in shortages)
