#!/usr/bin/env bash
# Gathers into .gpu-wheels what scripts/gpu_check.sh needs on an offline Linux x86-64 machine with its own PyTorch.
# Usage: bash scripts/gpu_wheels.sh [--python-version 3.12] [--into DIR]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

version=3.12 folder=$root/.gpu-wheels
while (($#)); do
    case $1:${2:-} in
        --python-version:3.[1-9][0-9]) version=$2 ;;
        --into:?*) folder=$2 ;;
        *) echo "usage: bash scripts/gpu_wheels.sh [--python-version 3.12] [--into DIR]" >&2; exit 2 ;;
    esac
    shift 2
done

# The machine has the first of these, with what they depend on. The check never imports the others.
its_own="torch transformers peft numpy tokenizers safetensors huggingface-hub"
unused="ray fastapi uvicorn matplotlib pyarrow scipy"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/tools"
pip() { "$scratch/tools/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }
pip install uv

"$scratch/tools/bin/uv" pip compile "$root/pyproject.toml" --quiet --constraint "$root/requirements.txt" \
    --excludes <(printf '%s\n' $its_own $unused) --python "$scratch/tools/bin/python" --python-version "$version" \
    --python-platform x86_64-manylinux_2_28 --no-header --no-annotate --output-file "$scratch/wanted.txt" \
    ${PIP_INDEX_URL:+--default-index "$PIP_INDEX_URL"}

# Hydra's parser is published as source only. It is pure Python, so a wheel that is built here runs anywhere.
pip wheel --no-deps --wheel-dir "$scratch/wheels" "$(grep '^antlr4' "$scratch/wanted.txt")"
platforms=(--platform manylinux2014_x86_64)
for glibc in {17..28}; do platforms+=(--platform "manylinux_2_${glibc}_x86_64"); done
pip download --no-deps --only-binary :all: --python-version "$version" "${platforms[@]}" \
    --find-links "$scratch/wheels" --dest "$scratch/wheels" --requirement "$scratch/wanted.txt"

# A third of bitsandbytes is for other makers' cards, and for a CUDA that is older than any PyTorch we run on.
"$scratch/tools/bin/python" - "$scratch"/wheels/bitsandbytes-*.whl <<'PYTHON'
import io, pathlib, re, sys, zipfile

file = pathlib.Path(sys.argv[1])
with zipfile.ZipFile(io.BytesIO(file.read_bytes())) as whole, zipfile.ZipFile(file, "w") as kept:
    for member in whole.infolist():
        if not re.search(r"libbitsandbytes_(rocm|xpu|cuda11)", member.filename):
            kept.writestr(member, whole.read(member))
PYTHON

mkdir -p "$folder"
rm -f "$folder"/*.whl
mv "$scratch"/wheels/*.whl "$folder"
echo "Gathered $(du -sm "$folder" | cut -f 1) MiB of wheels for Python $version in $folder"
