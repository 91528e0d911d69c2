# Sourced by the other scripts: use_environment EXTRAS makes and enters .venv, in the repository root.

# Prints the extra that the driver and every card support, or nothing. By JAX's installation guide, CUDA 13 needs
# driver 580 and compute capability 7.5, and CUDA 12 needs driver 525 and compute capability 5.2.
cuda_extra() {
    nvidia-smi -L >/dev/null 2>&1 || return 0
    # A driver that is too old for this query prints an error, which counts as version 0.
    { nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>&1 || true; } | LC_ALL=C awk -F', *' '
        NF { cards++; driver = $1 + 0; capability = $2 + 0 }
        NF && driver >= 580 && capability >= 7.5 { fit13++ }
        NF && driver >= 525 && (capability >= 5.2 || capability == 0) { fit12++ }
        END {
            if (cards && fit13 == cards) print "cuda"
            else if (cards && fit12 == cards) print "cuda12"
            else print "JAX needs NVIDIA driver 525 and compute capability 5.2 or later; using the CPU." | "cat >&2"
        }'
}

use_environment() {
    cd "$(dirname "${BASH_SOURCE[0]}")/.."
    local extras=$1 cuda
    cuda=$(cuda_extra)
    if [ -n "$cuda" ]; then extras=${extras:+$extras,}$cuda; fi
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    local stamp=.venv/installed-$extras
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing into .venv" >&2
        if [ -n "$cuda" ]; then
            # JAX cannot load two CUDA plugins, and .venv may date from another driver or host.
            local other=12 other_extra=cuda12
            if [ "$cuda" = cuda12 ]; then other=13 other_extra=cuda; fi
            .venv/bin/python -m pip uninstall --quiet --quiet --yes "jax-cuda$other-plugin" "jax-cuda$other-pjrt" >&2
            rm -f .venv/installed-*"$other_extra"
        fi
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${extras:+[$extras]}" >&2
        cp pyproject.toml "$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
