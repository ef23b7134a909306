#!/usr/bin/env bash
# Builds the wheel and, where dpkg manages the system, the .deb.
# usage: package.sh [OUTPUT_DIRECTORY]
set -euo pipefail
output=$(readlink -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$(readlink -f "$0")")/.."
mkdir -p "$output"

if dpkg-query --show dpkg >/dev/null 2>&1; then
    build=$(mktemp -d "$PWD/build-package.XXXXXX")
    trap 'rm -rf "$build"' EXIT
    meson setup "$build" --prefix=/usr -Debpf=enabled -Ddrivers=false >/dev/null
    packaging/deb/build.sh "$build" "$output"
    packaging/wheel.sh "$output"
else
    echo "dev: dpkg does not manage this system, so there is no .deb, and the wheel bundles no library" >&2
    /usr/bin/python3 -m pip wheel --no-build-isolation --no-deps --no-index --wheel-dir "$output" .
fi
