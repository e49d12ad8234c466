"""Runs programs that a model wrote, with no network, none of the user's files, and limits on what they use."""

from ragen.env.sandbox.limits import Limits, Result, SandboxError
from ragen.env.sandbox.process import Process
from ragen.env.sandbox.sandbox import Sandbox, SandboxKind, run_python

__all__ = ["Limits", "Process", "Result", "Sandbox", "SandboxError", "SandboxKind", "run_python"]
