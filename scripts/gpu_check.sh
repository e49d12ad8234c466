#!/usr/bin/env bash
# Tries and times RAGEN's CUDA paths, with the machine's own PyTorch. It installs and downloads nothing.
# Usage: bash scripts/gpu_check.sh [--device cuda|cpu] --out DIR. Set PYTHON to choose the interpreter.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [[ -n ${PYTHON:-} ]]; then candidates=("$PYTHON"); else candidates=("$root/.venv/bin/python" python3 python); fi
suits='import importlib.util as u, sys
sys.exit(sys.version_info < (3, 11) or not all(map(u.find_spec, ["torch", "transformers", "peft"])))'
for python in "${candidates[@]}"; do
    if "$python" -c "$suits" 2>/dev/null; then
        PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m benchmarks.gpu "$@"
    fi
done
echo "error: found no Python 3.11 or newer with torch, transformers and peft (tried: ${candidates[*]})." \
    "Set PYTHON to one, or run bash scripts/setup_ragen.sh." >&2
exit 1
