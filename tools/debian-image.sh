#!/usr/bin/env bash
# Has debootstrap make a small Debian with pip, as .tools/debian-image.tar, in which tests install packages. It
# needs root.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh
mkdir -p .tools
tools=$PWD/.tools
[ ! -e "$tools/debian-image.tar" ] || exit 0
work=$(mktemp -d "$tools/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"

side_apt % "$(dpkg --print-architecture)"
read -r _ mirror release _ <sources.list
unshare --mount debootstrap --variant=minbase --include=python3-pip "$release" debian "$mirror" >/dev/null
tar -cf debian.tar -C debian --exclude='./dev/*' --exclude='./usr/share/doc/*' --exclude='./usr/share/locale/*' \
    --exclude='./var/cache/apt/archives/*.deb' --exclude='./var/lib/apt/lists/*' .
mv debian.tar "$tools/debian-image.tar"
