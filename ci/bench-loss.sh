# shellcheck shell=bash
# The figures under loss in docs/performance.md, and their plot: ./x bench loss.
# Sourced by ./x, which defines `tidewire`.

# Prints a channel's goodput in Gb/s, and on standard error the command too.
goodput() {
    local gbps
    gbps=$(tidewire sim bench --op channel --json "$@" | grep -oP '"goodput_gbps": ?\K[0-9.e-]+')
    printf '%9.4f Gb/s  tidewire sim bench --op channel %s\n' "$gbps" "$*" >&2
    echo "$gbps"
}

export CARGO_TERM_QUIET=true
points=
for rtt in 10 50; do
    for loss in 0 1 2 5; do
        link=(--profile 100g --buffers 16 --rtt ${rtt}us --loss $loss%)
        points+="[\"Flows, $rtt µs\", $loss, $(goodput "${link[@]}" --count 200)]"
        # Go-back-N sends each packet many times over, which takes the simulator as much longer.
        points+="[\"Go-back-N, $rtt µs\", $loss, $(goodput "${link[@]}" --count 20 --go-back-n)]"
    done
done
(cd "$root" && cargo run --package tidewire-plot -- \
    docs/goodput-by-loss.svg "Frames lost in each direction, %" "Goodput, Gb/s" <<<"$points")

for shape in "100g --size 64 --count 2000" "100g --size 4k --count 1000" "100g --size 64k --count 200" "1g --size 256k --count 16"; do
    for loss in 0 1 5; do
        for way in "" --go-back-n; do
            # shellcheck disable=SC2086
            goodput --profile $shape --buffers 16 --rtt 10us --loss $loss% $way >/dev/null
        done
    done
done
