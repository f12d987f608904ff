# shellcheck shell=bash
# The speed figures in docs/performance.md: ./x bench. Sourced by ./x, which defines `tidewire`.

measure() {
    echo "\$ tidewire sim bench $*"
    tidewire sim bench "$@" | tail -n +3
}

export CARGO_TERM_QUIET=true
for op in write read send channel; do
    for profile in 100g 1g; do
        measure --profile $profile --op $op
        measure --profile $profile --op $op --size 64
        measure --profile $profile --op $op --size 64 --latency
    done
    measure --profile 100g --op $op --memory-latency 250
    measure --profile 100g --op $op --both-ways
done
for profile in 100g 1g; do
    measure --profile $profile --op atomic --count 2000
    measure --profile $profile --page-size 4k
    measure --profile $profile --op packet --size 60
    measure --profile $profile --op packet --size 60 --connections 4
    measure --profile $profile --op packet --count 20000
    measure --profile $profile --op packet --size 60 --latency
done
measure --profile 100g --op packet --size 60 --memory-latency 250
measure --profile 100g --op packet --count 20000 --memory-latency 250
measure --profile 100g --op read --size 64 --connections 8
measure --profile 100g --senders 4 --size 64k --count 400
measure --profile 1g --senders 4 --size 64k --count 50
measure --profile small
measure --profile 1g --mtu 1024
measure --profile 100g --size 64 --connections 4
measure --profile 100g --size 64 --connections 4095 --count 200000
(cd "$root" && cargo test --workspace --test cards -- --show-output a_high_lane busy_lanes long_fragments) |
    grep -E '^---- |frames,|fragments of|weights [[]'
