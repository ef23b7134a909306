#!/usr/bin/env bash
# Builds a wheel that needs no library but glibc, from the static archives of Debian's packages. It gets their
# licences, and the manylinux tag of the oldest glibc that can run it.
# usage: wheel.sh OUTPUT_DIRECTORY
set -euo pipefail
umask 022
output=$(readlink -f "$1")
cd "$(dirname "$(readlink -f "$0")")/.."
build=$(mktemp -d "$PWD/build-wheel.XXXXXX")
work=$(mktemp -d)
trap 'rm -rf "$build" "$work"' EXIT

# If meson-python 0.12 finds this, it takes the directory for a configured one.
rm -f .mesonpy-native-file.ini
/usr/bin/python3 -m pip wheel --quiet --no-build-isolation --no-deps --no-index --wheel-dir "$work" \
    --config-settings setup-args=-Dbundled=true --config-settings "builddir=$build" .
/usr/bin/python3 -m wheel unpack --dest "$work/unpacked" "$work"/*.whl >/dev/null
info=$(echo "$work"/unpacked/*/*.dist-info)
# Before version 0.40, unpacking drops the modes.
find "$work/unpacked" -name specjail -type f -exec chmod 755 {} +

# The proxy is inside the other, where auditwheel would not see it.
programs=("$build/specjail" "$build/specjail-proxy")
if objdump -p "${programs[@]}" | grep NEEDED | grep -vE ' (lib[cm]\.so\.6|ld-linux.*)$' >&2; then
    echo "dev: the wheel would need those libraries, for want of their static archives" >&2
    exit 1
fi
glibc=$(objdump -p "${programs[@]}" | grep -oP ' GLIBC_2\.\K\d+' | sort -n | tail -1)
sed -i "s/^\(Tag: .*-\)linux_/\1manylinux_2_${glibc}_/" "$info/WHEEL"

# Our two small programs have glibc itself.
mapfile -t archives < <({ grep -ohP '^/[^(]+\.a(?=\()' "${programs[@]/%/.map}" && cc -print-file-name=libc.a; } |
    xargs readlink -e | sort -u)

# The linker would quietly give a library our function in the place of its own.
names() { nm --extern-only --defined-only --format=just-symbols --quiet "$@" | sort -u; }
if comm -12 <(names "$build"/lib{core,proxy}.a "$build"/specjail.p/*.o) <(names "${archives[@]}") | grep . >&2; then
    echo "dev: both specjail and a library define those names; rename ours in meson.build" >&2
    exit 1
fi

licences=$info/licenses/bundled
mkdir -p "$licences"
# Without /usr, since a package may list either side of that merge.
for package in $(dpkg-query --search "${archives[@]/#\/usr/*}" | cut -d: -f1 | sort -u); do
    cp "/usr/share/doc/$package/copyright" "$licences/$package.copyright"
    # shellcheck disable=SC2016 # these are dpkg's variables
    dpkg-query --show -f '${source:Package}=${source:Version}\n' "$package:$(dpkg --print-architecture)"
done | sort -u >"$work/sources"
cp -rL /usr/share/common-licenses "$licences"
# shellcheck disable=SC1091
cat - "$work/sources" >"$licences/README" <<TEXT
The specjail executable is linked with unchanged libraries of $(. /etc/os-release && echo "$PRETTY_NAME").
Their terms are in this directory. To link it with others, run packaging/wheel.sh in specjail's source.
On that system, 'apt-get source' fetches the source of each:

TEXT
/usr/bin/python3 -m wheel pack --dest-dir "$output" "$(dirname "$info")"
