#!/usr/bin/env bash
# Has debootstrap make a small Debian with pip, as .tools/debian-image.tar, in which tests install packages. It
# needs root. With a RELEASE other than this machine's, it makes .tools/debian-image-RELEASE.tar.
# usage: debian-image.sh [RELEASE]
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh
mkdir -p .tools
tools=$PWD/.tools
image=$tools/debian-image${1:+-$1}.tar
[ ! -e "$image" ] || exit 0
work=$(mktemp -d "$tools/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"

side_apt % "$(dpkg --print-architecture)"
read -r _ mirror release _ <sources.list
unshare --mount debootstrap --variant=minbase --include=python3-pip "${1:-$release}" debian "$mirror" >/dev/null
tar -cf debian.tar -C debian --exclude='./dev/*' --exclude='./usr/share/doc/*' --exclude='./usr/share/locale/*' \
    --exclude='./var/cache/apt/archives/*.deb' --exclude='./var/lib/apt/lists/*' .
mv debian.tar "$image"
