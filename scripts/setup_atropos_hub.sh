#!/usr/bin/env bash
# Makes .venv/atropos-hub, in which the tests of `ragen serve` run the real hub. It needs .venv.
# The hub is a small web app, so the rest of what atroposlib asks for (datasets, wandb, transformers) is left out.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

hub=.venv/atropos-hub
version=$(cat scripts/setup_atropos_hub.sh <(pwd) | cksum)
[[ $(cat $hub/.installed 2>/dev/null) != "$version" ]] || exit 0

options=(--quiet --python $hub/bin/python --compile-bytecode)
for links in ${PIP_FIND_LINKS:-}; do options+=(--find-links "$links"); done
[[ -z ${PIP_INDEX_URL:-} ]] || options+=(--default-index "$PIP_INDEX_URL")

echo "Installing the Atropos hub into $hub"
.venv/bin/uv venv --quiet --clear --python .venv/bin/python $hub
.venv/bin/uv pip install "${options[@]}" --no-deps atroposlib==0.4.0
.venv/bin/uv pip install "${options[@]}" fastapi==0.168.4 pydantic==2.14.4 starlette==1.11.2 uvicorn==0.58.0
echo "$version" >$hub/.installed
