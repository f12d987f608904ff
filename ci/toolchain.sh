# shellcheck shell=bash
# Activates the toolchain that pixi.toml pins, after installing it under .pixi/ if need be.
# Sourced by ./x, which sets $root.

if [[ ${PIXI_PROJECT_NAME:-} != tidewire ]]; then
    bootstrap=$root/.pixi/bootstrap
    pixi=$(command -v pixi || echo "$bootstrap/bin/pixi")
    if [[ ! -x $pixi ]]; then
        echo "Installing pixi and the toolchain (3 GB) in $root/.pixi" >&2
        if command -v micromamba >/dev/null; then
            micromamba create --yes --quiet --prefix "$bootstrap" --channel conda-forge pixi=0.69
        else
            curl -fsSL https://pixi.sh/install.sh |
                PIXI_VERSION=v0.69.0 PIXI_HOME=$bootstrap PIXI_NO_PATH_UPDATE=1 bash
        fi >&2
    fi
    activate=$("$pixi" shell-hook --shell bash --no-completions --manifest-path "$root/pixi.toml")
    set +u # The packages' activation scripts read unset variables.
    eval "$activate" >&2
    set -u
    # libclang comes without headers, so bindgen borrows the C compiler's.
    BINDGEN_EXTRA_CLANG_ARGS="--sysroot='$(gcc -print-sysroot)' -isystem '$(gcc -print-file-name=include)'"
    export BINDGEN_EXTRA_CLANG_ARGS LIBCLANG_PATH=$CONDA_PREFIX/lib
fi
