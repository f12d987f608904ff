#!/usr/bin/env bash
# Formatters and linters for every language here, with warnings as errors: ./x run ci/lint.sh
set -euxo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
RUSTC_BOOTSTRAP=1 cargo clippy --locked --package tidewire-firmware --features card \
    -Zbuild-std=core --target riscv32i-unknown-none-elf -- -D warnings
./x synth --lint

mapfile -t python < <(git ls-files '*.py')
if ((${#python[@]})); then
    ruff format --check "${python[@]}"
    ruff check "${python[@]}"
    mypy --strict "${python[@]}"
fi
