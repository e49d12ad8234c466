"""Finds Lean, and the libraries that it can import."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ragen.errors import ConfigError

_PATIENCE = 600
"""Seconds. On its first call, elan downloads the toolchain."""


@dataclass(frozen=True)
class Toolchain:
    prefix: Path
    libraries: tuple[Path, ...]

    def has(self, module: str) -> bool:
        return any((folder / f"{module.replace('.', '/')}.olean").exists() for folder in self.libraries)


def find_toolchain(lean_path: Path | None, project: Path | None) -> Toolchain:
    if project is not None and not any(project.glob("lakefile.*")):
        raise ConfigError(f"env_config.lean_project is {project}, which has no lakefile. Give a Lake project's folder.")
    # The program may be one of elan's shims, which would not work in the sandbox. It knows the real one.
    prefix = Path(_ask([_find_lean(lean_path), "--print-prefix"], project)).resolve()
    libraries = [prefix / "lib" / "lean"]
    if project is not None:
        search_path = _ask([prefix / "bin" / "lake", "env", "printenv", "LEAN_PATH"], project)
        libraries += [(project / folder).resolve() for folder in search_path.split(os.pathsep)]
    return Toolchain(prefix, tuple(filter(Path.is_dir, dict.fromkeys(libraries))))


def _find_lean(lean_path: Path | None) -> str:
    for candidate in [f"{sys.prefix}/lean/bin/lean", "lean"] if lean_path is None else [str(lean_path)]:
        if found := shutil.which(candidate):
            return found
    cause = "Lean 4 is not installed." if lean_path is None else f"env_config.lean_path, {lean_path}, is no program."
    raise ConfigError(
        f"{cause} In RAGEN's folder, run: bash scripts/setup_ragen.sh lean  (or set env_config.lean_path to a `lean`)"
    )


def _ask(command: list[str | Path], folder: Path | None) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_PATIENCE, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        said = str(getattr(error, "stderr", None) or error).strip()[-500:]
        raise ConfigError(
            f"`{' '.join(map(str, command))}` failed: {said}. Check env_config.lean_path and lean_project."
        ) from None
    return done.stdout.strip()
