#!/usr/bin/env bash
# The tests against Linux Soft-RoCE: ./x interop
set -euo pipefail

ci/debian.sh qemu-system-x86 busybox-static iproute2 rdma-core ibverbs-utils ibverbs-providers \
    rdmacm-utils perftest libibverbs-dev librdmacm-dev gcc libc6-dev
interop/softroce_guest.py --prepare
cargo test --workspace --test cards --test command -- --ignored interop "$@"
