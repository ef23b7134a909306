#!/bin/bash
# Downloads the packages of a small Debian with Python into .tools/image-packages. A test makes an image of them.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh
target=$PWD/.tools/image-packages
if [ -e "$target" ] || ! command -v apt-get >/dev/null; then exit; fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
side_apt % "$(dpkg --print-architecture)"
"${apt[@]}" --download-only --no-install-recommends -y install base-files dash coreutils perl-base passwd tzdata \
    ca-certificates python3
install -D -m 644 -t "$target.new" cache/archives/*.deb
mv "$target.new" "$target"
