#!/usr/bin/env bash
# Sets up if needed, then trains the quickstart preset. Arguments are config overrides.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

bash "$root/scripts/setup_ragen.sh"
exec "$root/.venv/bin/python" "$root/train.py" --config-name quickstart "$@"
