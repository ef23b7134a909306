#!/usr/bin/env bash
# Runs a command of this checkout as an ordinary user.
#
# Started by root, it invents that user in a mount namespace, with a /tmp, a /var/tmp and a home of its
# own, and a network namespace that has only loopback. The host gains no account and keeps no file. The
# command runs in a copy of the checkout, since the user may have no way to the real one.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
[ "$(id -u)" = 0 ] || exec "$@"

if [ "$1" != --inside ]; then
    stage=$(mktemp -d /var/tmp/specjail-user.XXXXXX)
    trap 'rm -rf "$stage"' EXIT
    unshare --mount --net "$PWD/tools/as-user.sh" --inside "$stage" "$@"
    exit
fi
stage=$2
shift 2

uid=4242
while getent passwd $uid >/dev/null || getent group $uid $((uid + 1)) | grep -q .; do uid=$((uid + 2)); done
{ cat /etc/passwd && echo "tester:x:$uid:$uid::/home/tester:/bin/bash"; } >"$stage/passwd"
{ cat /etc/group && echo "tester:x:$uid:" && echo "testers:x:$((uid + 1)):tester"; } >"$stage/group"
chmod 644 "$stage/passwd" "$stage/group"

copy=$stage/home/tester/specjail
mkdir -p "$copy/build"
chmod 755 "$stage/home"
mkdir -m 1777 "$stage/tmp" "$stage/var-tmp"
tar -c --exclude=./.git --exclude='./build*' --exclude=./.tools . | tar -x -C "$copy"
cp build/specjail build/specjail-init build/specjail-dynamic build/specjail-kvmless build/specjail-execs build/specjail-files build/gate-driver build/history-driver "$copy/build"
cp -P build/libspecjail.so build/libspecjail.so.*[0-9] build/library-driver "$copy/build"
cp -r --parents build/man/man? build/meson-info/intro-installed.json "$copy"
[ ! -e build/man/cli.md ] || cp --parents build/man/cli.md "$copy"
[ ! -e .tools/uv/bin/uv ] || cp --parents .tools/uv/bin/uv "$copy"
if [ -e .tools/python39 ] && [[ " $* " == *" --full "* ]]; then cp -a --parents .tools/python39 "$copy"; fi
[ ! -e .tools/first-release/specjail ] || cp --parents .tools/first-release/specjail "$copy"
[ ! -e .tools/sshd ] || cp -r --parents .tools/sshd/usr/{sbin,lib} "$copy"
[ ! -e .tools/docker-registry ] || cp -r --parents .tools/docker-registry/usr/bin "$copy"
[ ! -e .tools/cpython ] || cp -r --parents .tools/cpython "$copy"
[ ! -e .tools/image-packages ] || cp -r --parents .tools/image-packages "$copy"
if [ -e .tools/debian-image.tar ] && [[ " $* " == *" --full "* ]]; then cp --parents .tools/debian-image.tar "$copy"; fi
[ ! -e .tools/runsc/runsc ] || cp --parents .tools/runsc/runsc "$copy"
[ ! -e .tools/microvm/kernel ] || cp -r --parents .tools/microvm/kernel "$copy"
[ ! -e .tools/vsock/vhost-device-vsock ] || cp --parents .tools/vsock/vhost-device-vsock "$copy"
[ ! -e build/rego-driver ] || cp build/rego-driver "$copy/build"
path=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
if opa=$(PATH=$PATH:$PWD/.tools/opa/bin command -v opa); then
    install -D "$opa" "$copy/.tools/opa/bin/opa"
    path=$path:/home/tester/specjail/.tools/opa/bin
fi
chown -R "$uid:$uid" "$stage/home/tester"
# The benchmarks measure what a package installs.
[[ " $* " != *" -m bench "* ]] || chown 0:0 "$copy/build/specjail-init"

# Too large to copy.
for tool in .tools/clients .tools/ray; do
    [ -d $tool ] || continue
    mkdir -p "$copy/$tool"
    mount --bind -o ro $tool "$copy/$tool"
done

mount --bind "$stage/passwd" /etc/passwd
mount --bind "$stage/group" /etc/group
mount --rbind "$stage/home" /home
mount --bind "$stage/tmp" /tmp
mount --bind "$stage/var-tmp" /var/tmp
ip link set lo up

cd /home/tester/specjail
exec setpriv --reuid $uid --regid $uid --groups $((uid + 1)) --inh-caps -all \
    env -i HOME=/home/tester USER=tester LANG=C.UTF-8 TERM="${TERM:-dumb}" \
    PATH="$path" PYTHONDONTWRITEBYTECODE=1 "$@"
