#!/bin/bash
# Unpacks Debian's docker-registry into .tools/docker-registry, for the tests. Installing its package would start
# a server.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ -e .tools/docker-registry/usr/bin/docker-registry ] || ! command -v apt-get >/dev/null; then exit; fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(cd "$work" && apt-get -qq download docker-registry 2>/dev/null)
mkdir -p .tools/docker-registry
dpkg -x "$work"/*.deb .tools/docker-registry
