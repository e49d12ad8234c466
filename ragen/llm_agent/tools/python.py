"""A tool that runs the model's Python in the sandbox."""

from ragen.env.sandbox import Limits, Sandbox, SandboxKind, run_python


class Python:
    def __init__(self, sandbox: SandboxKind = "bubblewrap", seconds: float = 5, memory_mb: int = 256) -> None:
        self._kind, self._limits = sandbox, Limits(seconds=seconds, memory_mb=memory_mb)
        Sandbox(sandbox, self._limits)  # refuses now, not at the first call, where there is none

    def __call__(self, code: str) -> str:
        """Run a Python program and return what it prints. It has the standard library only, and keeps no state."""
        result = run_python(code, "", self._kind, self._limits)
        if result.exceeded:
            raise RuntimeError(f"the program passed its limit on {result.exceeded}")
        if result.exit_code:
            last_line = result.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"the program failed with {last_line or f'exit code {result.exit_code}'}")
        return result.stdout.rstrip() or "The program printed nothing."
