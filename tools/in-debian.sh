#!/usr/bin/env bash
# Runs a command, as root, in a copy of this checkout on another release of Debian:
#   tools/in-debian.sh trixie ./dev test
# debootstrap makes the release once, as $TREES/debian-RELEASE; TREES is .tools by default. Its builds are kept.
# It shares this machine's kernel and network, so it is no sandbox.
set -euo pipefail
self=$(readlink -f "$0")
cd "$(dirname "$self")/.."
# shellcheck source=tools/need.sh
. tools/need.sh
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh

if [ $# -lt 2 ] || [ "$(id -u)" != 0 ]; then
    echo "usage, as root: $0 RELEASE COMMAND…" >&2
    exit 2
fi
if [ "$1" != --inside ]; then
    need debootstrap rsync
    exec unshare --mount --uts --ipc "$self" --inside "$@"
fi
release=$2
shift 2
root=$(readlink -m "${TREES:-.tools}/debian-$release")

bootstrap() (
    rm -rf --one-file-system "$root.new"
    mkdir -p "$root.new"
    cd "$root.new"
    side_apt % "$(dpkg --print-architecture)"
    read -r _ mirror _ <sources.list
    mkdir -p root/etc/dpkg/dpkg.cfg.d
    echo force-unsafe-io >root/etc/dpkg/dpkg.cfg.d/unsafe-io
    unshare --mount debootstrap --variant=minbase "$release" root "$mirror" >/dev/null

    # No package starts a service, and its scripts can change no setting of the kernel or the network.
    printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
    cat >root/usr/local/sbin/dpkg-unshared <<'TEXT'
#!/bin/sh
exec unshare --mount --net --pid --fork sh -ec \
    'mount -t proc -o ro proc /proc; mount -t sysfs -o ro sysfs /sys; exec /usr/bin/dpkg "$@"' dpkg "$@"
TEXT
    chmod 755 root/usr/sbin/policy-rc.d root/usr/local/sbin/dpkg-unshared
    echo 'Dir::Bin::dpkg "/usr/local/sbin/dpkg-unshared";' >root/etc/apt/apt.conf.d/dpkg-unshared
    mv root "$root"
    rm -rf --one-file-system "$root.new"
)
[ -d "$root" ] || bootstrap

# Without the times, so that ninja takes a file for new just if it differs.
rsync -rlpc --delete --exclude=/.git --exclude='/build*' --exclude=/.tools --exclude=/dist . "$root/srv/specjail"
cp --remove-destination /etc/resolv.conf /etc/hosts "$root/etc"
# It uses this machine's mirror, so it takes this machine's settings for that.
apt-config dump Acquire::{http,https,Check-Valid-Until} >"$root/etc/apt/apt.conf.d/mirror"
# The ca-certificates package takes in whatever this machine's administrator has added.
if [ -d /usr/local/share/ca-certificates ]; then cp -r /usr/local/share/ca-certificates "$root/usr/local/share"; fi

mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
# The devices are copies, so that no package changes the modes of this machine's.
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
mkdir "$root"/dev/{net,pts,shm}
for device in /dev/{null,zero,full,random,urandom,tty,ptmx,fd,stdin,stdout,stderr,fuse,kvm,net/tun}; do
    [ ! -e "$device" ] || cp -a "$device" "$root$device"
done
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts "$root/dev/pts"
mount -t tmpfs tmpfs "$root/dev/shm"

# Not chroot, in which the kernel refuses to make a user namespace.
cd "$root"
pivot_root . mnt
hash -r
umount --lazy /mnt
cd /srv/specjail
exec env -i HOME=/root LANG=C.UTF-8 TERM="${TERM:-dumb}" PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$@"
