#!/usr/bin/env bash
# Brings the two lock files in line with pyproject.toml. Versions that still fit stay as they are.
# Arguments go to `uv pip compile`, such as --upgrade or --upgrade-package NAME.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

lock() {
    .venv/bin/uv pip compile pyproject.toml --quiet --extra all --python-version 3.11 --no-annotate \
        --custom-compile-command "bash scripts/lock.sh" "$@"
}
lock --universal --output-file requirements.txt "$@"
# vLLM needs older releases of several packages, so an environment with it has a lock of its own. It runs on Linux only.
lock --extra vllm --python-platform x86_64-manylinux_2_39 --output-file requirements-vllm.txt "$@"
