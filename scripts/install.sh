#!/bin/sh
# Installs evolve and its development tools into .venv, with uv, at the locked versions.
set -eu
cd "$(dirname "$0")/.."

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null
}

# pyenv's shims fail for a version that is not active, so its own folders are tried too.
find_python() {
    versions="$(pyenv root 2>/dev/null || echo "$HOME/.pyenv")/versions"
    for candidate in python3.12 "$versions"/3.12*/bin/python python3.13 \
        "$versions"/3.13*/bin/python python3 python3.14; do
        if is_recent "$candidate"; then
            "$candidate" -c 'import sys; print(sys.executable)'
            return
        fi
    done
    echo 3.12 # uv downloads it
}

python="${PYTHON:-$(find_python)}"
if uv --version >/dev/null 2>&1; then
    uv=uv
else
    tools="$(mktemp -d)"
    trap 'rm -rf "$tools"' EXIT
    [ -x "$python" ] && host="$python" || host=python3
    if "$host" -m venv "$tools" >/dev/null 2>&1; then
        "$tools/bin/python" -m pip install --quiet uv
    elif ! "$host" -m pip install --quiet --upgrade --target "$tools" uv; then
        echo "Set-up needs uv, or a Python that has venv or pip. Install one, then run make again." >&2
        exit 1
    fi
    uv="$tools/bin/uv"
fi

echo "Installing evolve into .venv"
is_recent .venv/bin/python || "$uv" venv --quiet --clear --python "$python" .venv
"$uv" pip install --quiet --compile-bytecode --python .venv/bin/python \
    --constraints requirements.txt --editable ".[dev]"
