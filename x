#!/usr/bin/env bash
# Runs one of the project's tasks, with the pinned toolchain.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

usage() {
    cat <<'END'
Usage: ./x TASK [ARGS]

  demo           Copy a file over a lossy link between simulated cards: by channel, and by go-back-N
  test [ARGS]    Run the tests; ARGS go to `cargo test`
  tidewire ARGS  Build the `tidewire` command if needed, and run it in this directory
  bench [loss]   Measure the speed figures in docs/performance.md; with `loss`, those under loss
  synth [ARGS]   Print each profile's area by block and its logic depth; --route also closes timing
  interop        Run the tests against Linux Soft-RoCE in a guest; needs Debian 12
  run COMMAND    Run any command with the pinned toolchain, such as `./x run cargo doc`
END
}

tidewire() {
    (cd "$root" && cargo build --release --package tidewire >&2)
    "$(cd "$root" && realpath "${CARGO_TARGET_DIR:-target}")/release/tidewire" "$@"
}

demo() {
    folder=$(mktemp -d)
    trap 'rm -r "$folder"' EXIT
    head -c 32M /dev/urandom >"$folder/sent"
    echo "Copying 32 MiB at 100 Gb/s, over a link with a 20 µs round trip that loses 1% of its frames"
    for way in "channel:On a channel, which resends only what is lost" "write:By standard RoCE WRITEs, with go-back-N"; do
        printf '\n%s:\n' "${way#*:}"
        tidewire sim copy "$folder/sent" "$folder/${way%%:*}" --op "${way%%:*}" --profile 100g --loss 1% --rtt 20us
        cmp "$folder/sent" "$folder/${way%%:*}"
    done
    printf '\nBoth copies are identical.\n'
}

case ${1:-help} in help | -h | --help) usage && exit ;; esac
# shellcheck source=ci/toolchain.sh
. "$root/ci/toolchain.sh"

task=$1
shift
case $task in
demo) demo ;;
bench) if [[ ${1:-} == loss ]]; then . "$root/ci/bench-loss.sh"; else . "$root/ci/bench.sh"; fi ;;
synth) cd "$root" && cargo run --quiet --package tidewire-synth -- "$@" ;;
interop) cd "$root" && ci/interop.sh "$@" ;;
test) cd "$root" && cargo test --workspace "$@" ;;
tidewire) tidewire "$@" ;;
run) exec "$@" ;;
*) echo "error: there is no task '$task'; try ./x help" >&2 && exit 2 ;;
esac
