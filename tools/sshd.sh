#!/bin/bash
# Unpacks Debian's sshd into .tools/sshd, for the tests. Installing its package would start a server.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ -e .tools/sshd/usr/sbin/sshd ] || ! command -v apt-get >/dev/null; then exit; fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(cd "$work" && apt-get -qq download openssh-server 2>/dev/null)
mkdir -p .tools/sshd
dpkg -x "$work"/*.deb .tools/sshd
