"""Runs programs that a model wrote, with no network, none of the user's files, and limits on what they use."""

from ragen.env.sandbox.process import Process, SandboxError
from ragen.env.sandbox.sandbox import Limits, Result, Sandbox, SandboxKind, run_python

__all__ = ["Limits", "Process", "Result", "Sandbox", "SandboxError", "SandboxKind", "run_python"]
