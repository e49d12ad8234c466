"""The process of one check. It writes result.json into its working folder, again after each figure."""

import faulthandler
import json
import math
import sys
import traceback
from pathlib import Path
from typing import Any


class Skipped(Exception):
    """The machine lacks something that only this check needs."""


class NoDevice(Exception):
    """No check can run."""


class Check:
    """What a check is given: the device, a folder for its files, and a place for its figures."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device = device
        self.folder = folder
        self.is_rehearsal = device == "cpu"
        self._result: dict[str, Any] = {"figures": {}}

    def record(self, **figures: Any) -> None:
        """Figures are kept even if the check later fails or runs out of time."""
        self.write(figures=self._result["figures"] | _rounded(figures))

    def write(self, **fields: Any) -> None:
        self._result |= fields
        partial = self.folder / "result.json.partial"
        partial.write_text(json.dumps(self._result))
        partial.replace(self.folder / "result.json")


def _rounded(value: Any) -> Any:
    """With four significant digits, and null for what JSON has no number for."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    return value


def run(name: str, device: str, seconds: float) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(seconds - 3, 1))  # the log then shows where a slow check stood
    check = Check(device, Path.cwd())
    try:
        from ragen.model.source import quiet_libraries

        quiet_libraries()
        from benchmarks.gpu.checks import CHECKS

        CHECKS[name](check)
    except Skipped as reason:
        check.write(status="skipped", reason=str(reason))
    except NoDevice as error:
        check.write(status="failed", error=str(error), stops_all=True)
    except Exception as error:
        traceback.print_exc()
        hint = ". Gather wheels with bash scripts/gpu_wheels.sh" if isinstance(error, ModuleNotFoundError) else ""
        check.write(status="failed", error=f"{type(error).__name__}: {str(error)[:2000]}{hint}")
    else:
        check.write(status="passed")


if __name__ == "__main__":
    # The checks import this module by its name, and must raise the same classes that `run` catches.
    from benchmarks.gpu import one_check

    one_check.run(sys.argv[1], sys.argv[2], float(sys.argv[3]))
