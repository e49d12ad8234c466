#!/usr/bin/env bash
# Installs conda-forge's Lean 4 into .venv/lean, where the Lean environment looks for it. It takes 3.7 GB.
# When that version is already there, this returns at once.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

version=4.33.0  # the same as in external/lean/
prefix=$PWD/.venv/lean
stamp=$prefix/.installed-$version
[[ ! -f $stamp ]] || exit 0

for installer in micromamba mamba conda ""; do
    command -v "$installer" >/dev/null && break
done
if [[ -z $installer ]]; then
    echo "error: Lean is installed with micromamba, mamba or conda, and none is on PATH. Install one of them," \
        "or install Lean $version with elan and put its 'lean' on PATH." >&2
    exit 1
fi

echo "Installing Lean $version into .venv/lean"
rm -rf "$prefix"  # another version, or an installation that was cut short
"$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "lean4=$version"
"$prefix/bin/lean" --version
touch "$stamp"
