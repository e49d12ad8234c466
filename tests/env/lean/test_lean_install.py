"""scripts/install_lean.sh, with a pretend conda."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
CONDA = """#!/bin/sh
[ "$1" = create ] || exit 0
echo "$@" >> calls
mkdir -p .venv/lean/bin && cp "$0" .venv/lean/bin/lean
"""


def test_it_names_what_is_missing_then_installs_the_pinned_lean_once(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (programs := tmp_path / "bin").mkdir()
    for name in ("dirname", "rm", "touch", "mkdir", "cp"):
        (programs / name).symlink_to(shutil.which(name))

    def install():
        command = [shutil.which("bash"), tmp_path / "scripts" / "install_lean.sh"]
        return subprocess.run(command, env={"PATH": str(programs)}, capture_output=True, text=True)

    failed = install()
    assert failed.returncode == 1
    assert "micromamba, mamba or conda" in failed.stderr

    (programs / "conda").write_text(CONDA)
    (programs / "conda").chmod(0o755)
    assert [install().returncode for _ in range(2)] == [0, 0]
    [call] = (tmp_path / "calls").read_text().splitlines()
    version = (ROOT / "external/lean/lean-toolchain").read_text().strip().rpartition(":v")[2]
    assert call.endswith(f"--override-channels --channel conda-forge lean4={version}")
    assert f'rev = "v{version}"' in (ROOT / "external/lean/lakefile.toml").read_text()
