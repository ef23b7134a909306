#!/usr/bin/env bash
# Unpacks one of Debian 12's kernels and an initramfs for it into .tools/guest/SERIES-ARCHITECTURE, for the
# tests that boot a guest. An arm64 guest cannot use the host's /usr, so it gets one there too. Nothing is
# installed. Exits with 77 if this machine's apt has no such kernel.
# usage: guest-kernel.sh 6.1|6.12 amd64|arm64
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=tools/side-apt.sh
. tools/side-apt.sh
series=$1 architecture=$2
modules=(virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p overlay kvm_amd)
# The programs that the tests run there, and specjail's libraries.
arm64_packages=(busybox-static dash coreutils grep mount util-linux perl-base strace libjansson4 libgit2-1.5
    libyaml-0-2 libmd0 libpcre2-8-0 libc-ares2 libssl3 libhttp-parser2.9 zlib1g libfuse3-3 libarchive13 libbpf1)
version=$(cksum <tools/guest-kernel.sh)
mkdir -p ".tools/guest/$series-$architecture"
cd ".tools/guest/$series-$architecture"
exec 9>lock
flock 9
[ "$(cat version 2>/dev/null)" != "$version" ] || exit 0

work=$(mktemp -d "$PWD/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
if [ "$architecture" = arm64 ]; then
    { side_apt % arm64 && "${apt[@]}" --download-only --no-install-recommends -y install "${arm64_packages[@]}"; } || exit 77
    mkdir -p root/usr/{bin,sbin,lib}
    ln -s usr/{bin,sbin,lib} root
    for package in cache/archives/*.deb; do
        dpkg --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink --exclude=./usr/share
    done
    rm -rf ../usr
    mv root/usr ..
    busybox=../usr/bin/busybox
else
    apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")
    busybox=$(command -v busybox)
fi
# With the options of that apt-get, less its -qq.
package=$(apt-cache "${apt[@]:2}" depends "linux-image-$architecture" "linux-image-$series-$architecture" 2>/dev/null |
    grep -m1 -o "linux-image-${series/./\\.}\.[^ ]*") || exit 77
"${apt[@]}" download "$package"
dpkg -x ./*.deb kernel

# add_module NAME: lists it after those that it needs. One without a file is built in.
add_module() {
    local path needed
    path=$(find kernel -name "${1//[-_]/[-_]}.ko" -o -name "${1//[-_]/[-_]}.ko.xz")
    if [ -z "$path" ] || [ -e "tree/$1.ko" ]; then return; fi
    if [[ $path == *.xz ]]; then busybox xzcat "$path"; else cat "$path"; fi >"tree/$1.ko"
    for needed in $(tr '\0' '\n' <"tree/$1.ko" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$needed"
    done
    echo "$1.ko" >>tree/modules
}

mkdir -p tree/root tree/dev
cp "$busybox" tree
for module in "${modules[@]}"; do
    add_module "$module"
done
# The kernel's command line names the next pid 1, after its "--".
cat >tree/init <<'TEXT'
#!/busybox sh
for module in $(/busybox cat /modules); do /busybox insmod "/$module"; done
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 usr /root/usr
exec /busybox switch_root /root "$@"
TEXT
chmod +x tree/init
(cd tree && find . | busybox cpio -o -H newc) >initramfs
mv "kernel/boot/vmlinuz-${package#linux-image-}" ../vmlinuz
mv initramfs ..
echo "$version" >../version
