#!/usr/bin/env bash
# Makes .venv and installs RAGEN into it, at the versions of the lock files. When nothing has changed, it returns at once.
# Arguments name extras: api, math, webshop, lean, dev, vllm, ... `all` is every one but vllm.
# On a machine with an NVIDIA GPU, vLLM is installed without being asked for.
#   --no-vllm   leaves it out, now and in later calls, until `vllm` is asked for
#   --dry-run   lists what would be installed, and installs nothing but the installer
# Set PYTHON to choose the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "error: $*" >&2; exit 1; }

known=$(sed -n '/^\[project.optional-dependencies\]/,/^$/s/^\([a-z]*\) = .*/\1/p' pyproject.toml | xargs)
extras="" asked=false declined=false dry_run=false
for argument in "$@"; do
    case $argument in
        vllm) asked=true ;;
        --no-vllm) declined=true ;;
        --dry-run) dry_run=true ;;
        -*) fail "there is no option '$argument'. Choose from: --no-vllm --dry-run." ;;
        *)
            [[ $argument != *" "* && " $known " == *" $argument "* ]] ||
                fail "there is no extra '$argument'. Choose from: $known."
            extras+=" $argument"
            ;;
    esac
done

# Each line of the stamp is something that was done, and the version of the project's files that it was done for.
stamp=.venv/.installed
version=$(cat pyproject.toml setup.py requirements.txt requirements-vllm.txt <(pwd) | cksum | tr ' ' -)
is_done() { grep -qsxE "($1) $version" "$stamp"; }

# The version of the NVIDIA driver, or nothing where it sees no GPU.
driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m 1 -oE '^[0-9]+' || true)

if $asked && $declined; then
    fail "vllm and --no-vllm contradict each other. Drop one."
elif $asked || compgen -G '.venv/lib/*/site-packages/vllm-*.dist-info' >/dev/null; then
    ! $declined || fail ".venv has vLLM already. Delete .venv first, or train with actor_rollout_ref.rollout.name=torch."
    vllm=yes
elif [[ -n $driver ]] && ! $declined && ! grep -qsx vllm-declined "$stamp" && ! is_done vllm-unavailable; then
    vllm=if-available
else
    vllm=no
fi

missing=$dry_run
for extra in core $extras; do is_done "$extra|all" || missing=true; done
[[ $vllm == no ]] || is_done vllm || missing=true

finish() {
    if $declined; then grep -qx vllm-declined "$stamp" || echo vllm-declined >>"$stamp"; fi
    # Lean is no Python package. Without it, `all` is still of use.
    if [[ "$extras " == *" lean "* ]]; then
        bash scripts/install_lean.sh
    elif [[ "$extras " == *" all "* ]]; then
        bash scripts/install_lean.sh || echo "warning: Lean was not installed. All the other extras were." >&2
    fi
}
$missing || { finish; exit 0; }

if [[ ! -x .venv/bin/python ]]; then
    for python in ${PYTHON:-python3 python3.11 python3.12 python3.13} ""; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    [[ -n $python ]] || fail "RAGEN needs Python 3.11 or newer. Install it, or set PYTHON."
    "$python" -m venv .venv || { rm -rf .venv; exit 1; }
fi
[[ -x .venv/bin/uv ]] || .venv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv is several times faster than pip, but reads none of pip's settings. Building vLLM from source would take hours.
options=(--python .venv/bin/python --compile-bytecode --only-binary vllm)
for links in ${PIP_FIND_LINKS:-}; do options+=(--find-links "$links"); done
[[ -z ${PIP_INDEX_URL:-} ]] || options+=(--default-index "$PIP_INDEX_URL")

install() {  # the extras as one string, then options for uv
    local lock=requirements.txt list
    [[ "$1 " != *" vllm "* ]] || lock=requirements-vllm.txt
    list=$(echo $1 | tr ' ' ,)
    .venv/bin/uv pip install "${options[@]}" --constraint "$lock" --editable ".${list:+[$list]}" "${@:2}"
}

# The installer knows best whether vLLM has a wheel for this system, processor, C library and Python.
unavailable=""
if [[ $vllm != no ]]; then
    if reason=$(install "$extras vllm" --dry-run --quiet 2>&1); then
        extras+=" vllm"
        [[ $vllm == yes ]] || echo "Found an NVIDIA GPU, so vLLM is installed too. --no-vllm leaves it out."
    elif [[ $vllm == yes ]]; then
        echo "$reason" >&2
        fail "vLLM cannot be installed here, for the reason above. Its wheels are for Linux on x86-64 and ARM64." \
            "Leave out vllm, and RAGEN samples with its built-in engine."
    else
        echo "warning: vLLM cannot be installed here, so RAGEN will sample with its built-in engine." \
            "\`bash scripts/setup_ragen.sh vllm\` tries again, and says why." >&2
        unavailable=vllm-unavailable
    fi
fi
if [[ -n $driver && $driver -lt 580 ]]; then
    echo "warning: the locked PyTorch is built for CUDA 13, which needs NVIDIA driver 580 or newer, and this machine" \
        "has $driver. Update the driver, or run \`pip install .\` beside a build of PyTorch that suits it." >&2
fi

if $dry_run; then
    install "$extras" --dry-run
    exit 0
fi
echo "Installing RAGEN into .venv${extras:+ with:$extras}"
install "$extras" --quiet
for item in core $extras $unavailable; do echo "$item $version"; done >>"$stamp"
finish
echo "Done. Activate it with: source .venv/bin/activate"
