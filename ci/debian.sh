#!/usr/bin/env bash
# Installs the Debian packages that it is given, unless they are there.
set -euo pipefail

installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
((installed == $#)) && exit
echo "Installing Debian packages: $*" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
