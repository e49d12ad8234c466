#!/usr/bin/env bash
# Makes .venv and installs RAGEN into it. Arguments name extras: vllm, api, math, webshop, lean, dev, ...
# `all` is every one but vllm, which is for Linux with a GPU.
# Set PYTHON to choose the interpreter. When nothing has changed, this returns at once.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

stamp=.venv/.installed
version=$(cat pyproject.toml setup.py requirements.txt <(pwd) | cksum | tr ' ' -)
missing=false
for extra in core "$@"; do
    [[ $extra == vllm ]] && covered_by=vllm || covered_by="$extra|all"
    grep -qsxE "($covered_by) $version" "$stamp" || missing=true
done

install_lean() {  # it is no Python package. Without it, `all` is still of use
    if [[ " $* " == *" lean "* ]]; then
        bash scripts/install_lean.sh
    elif [[ " $* " == *" all "* ]]; then
        bash scripts/install_lean.sh || echo "warning: Lean was not installed. All the other extras were." >&2
    fi
}
$missing || { install_lean "$@"; exit 0; }

known=$(sed -n '/^\[project.optional-dependencies\]/,/^$/s/^\([a-z]*\) = .*/\1/p' pyproject.toml | xargs)
for extra in "$@"; do
    [[ " $known " == *" $extra "* ]] || { echo "error: there is no extra '$extra'. Choose from: $known." >&2; exit 1; }
done

if [[ ! -x .venv/bin/python ]]; then
    for python in ${PYTHON:-python3 python3.11 python3.12 python3.13} ""; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    [[ -n $python ]] || { echo "error: RAGEN needs Python 3.11 or newer. Install it, or set PYTHON." >&2; exit 1; }
    "$python" -m venv .venv || { rm -rf .venv; exit 1; }
fi

echo "Installing RAGEN into .venv${*:+ with: $*}"
[[ -x .venv/bin/uv ]] || .venv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv is several times faster than pip, but reads none of pip's settings.
options=()
for links in ${PIP_FIND_LINKS:-}; do options+=(--find-links "$links"); done
[[ -z ${PIP_INDEX_URL:-} ]] || options+=(--default-index "$PIP_INDEX_URL")
extras=$(IFS=,; echo "$*") pins=$(cat requirements.txt)
if [[ " $* " == *" vllm "* ]] || grep -qs '^vllm ' "$stamp"; then  # it needs older versions of these
    extras=vllm${extras:+,$extras} pins=$(grep -vE '^(numpy|transformers|setuptools)==' requirements.txt)
fi
.venv/bin/uv pip install --quiet --python .venv/bin/python --compile-bytecode --constraint <(echo "$pins") \
    ${options[@]+"${options[@]}"} --editable ".${extras:+[$extras]}"

for extra in core "$@"; do echo "$extra $version"; done >>"$stamp"
install_lean "$@"
echo "Done. Activate it with: source .venv/bin/activate"
