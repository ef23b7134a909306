#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of the libraries that specjail is built with into .tools/arm64/root, for the
# cross build. Nothing is installed. Exits with 77 if this machine's mirror has no such packages.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh
mkdir -p .tools/arm64
cd .tools/arm64
exec 9>lock
flock 9

# The C library comes with the cross compiler. Of those that specjail loads as it runs, headers are enough.
packages=(libjansson-dev libjansson4 libcmocka-dev libcmocka0 libgit2-dev libc-ares-dev libyaml-dev libmd-dev
    libpcre2-dev libfuse3-dev libarchive-dev libbpf-dev libyaml-0-2 libmd0 libpcre2-8-0 libc-ares2
    libssl-dev libssl3 libhttp-parser-dev libhttp-parser2.9 zlib1g-dev zlib1g)
[ "$(cat root/packages 2>/dev/null)" != "${packages[*]}" ] || exit 0
work=$(mktemp -d "$PWD/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
{ side_apt % arm64 && "${apt[@]}" download "${packages[@]}"; } || exit 77
for package in ./*.deb; do
    dpkg -x "$package" root
done
# What static linking would need is not here.
sed -i '/^Requires.private:/d' root/usr/lib/aarch64-linux-gnu/pkgconfig/*.pc
echo "${packages[*]}" >root/packages
rm -rf ../root
mv root ..
