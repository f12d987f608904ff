#!/usr/bin/env bash
# Runs one of the project's tasks, with the pinned toolchain.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

usage() {
    cat <<'END'
Usage: ./x TASK [ARGS]

  demo           Copy a file between two simulated cards over a lossy link
  test [ARGS]    Run the tests; ARGS go to `cargo test`
  tidewire ARGS  Build the `tidewire` command if needed, and run it in this directory
  bench          Measure the figures in docs/performance.md
  run COMMAND    Run any command with the pinned toolchain, such as `./x run cargo doc`
END
}

tidewire() {
    (cd "$root" && cargo build --release --package tidewire >&2)
    "$(cd "$root" && realpath "${CARGO_TARGET_DIR:-target}")/release/tidewire" "$@"
}

case ${1:-help} in help | -h | --help) usage && exit ;; esac
# shellcheck source=ci/toolchain.sh
. "$root/ci/toolchain.sh"

task=$1
shift
case $task in
test) cd "$root" && cargo test --workspace "$@" ;;
tidewire) tidewire "$@" ;;
run) exec "$@" ;;
*) echo "error: there is no task '$task'; try ./x help" >&2 && exit 2 ;;
esac
