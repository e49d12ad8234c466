#!/usr/bin/env bash
# Sets up if needed, then builds the manual as a site in build/site. A broken link or anchor is an error.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

bash scripts/setup_ragen.sh docs
.venv/bin/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
echo "Open build/site/index.html in a browser."
