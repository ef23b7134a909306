#!/usr/bin/env bash
# Builds the first release into .tools/first-release, for the tests that open what it stores. Exits with 77 if
# this is no git checkout that has its commit.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
COMMIT=0835570

[ ! -f .tools/first-release/specjail ] || exit 0
git cat-file -e "$COMMIT^{commit}" 2>/dev/null || exit 77
mkdir -p .tools/first-release
work=$(mktemp -d "$PWD/.tools/first-release/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
git archive "$COMMIT" | tar -x -C "$work"
meson setup "$work/build" "$work" -Doptimization=0 -Ddebug=false >/dev/null
ninja -C "$work/build" specjail >/dev/null
mv "$work/build/specjail" .tools/first-release
