# Sourced by the other scripts: use_environment EXTRAS makes and enters .venv, in the repository root.
use_environment() {
    cd "$(dirname "${BASH_SOURCE[0]}")/.."
    local extras=$1
    if nvidia-smi -L >/dev/null 2>&1; then extras=${extras:+$extras,}cuda; fi
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    local stamp=.venv/installed-$extras
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing into .venv" >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${extras:+[$extras]}" >&2
        cp pyproject.toml "$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
