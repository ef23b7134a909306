#!/usr/bin/env bash
# Builds everything for aarch64 into build-aarch64, with warnings as errors, and runs unit tests in emulation.
# Given targets, it only builds those. Exits with 77 if the libraries cannot be had.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
tools/arm64-libraries.sh
root=$PWD/.tools/arm64/root
libraries=$root/usr/lib/aarch64-linux-gnu

# The build runs embed_plan, whose output depends on the machine that it was compiled for: hence the emulator.
cat >.tools/arm64/cross.ini <<TEXT
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'

[binaries]
c = 'aarch64-linux-gnu-gcc'
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-L', '/usr/aarch64-linux-gnu', '-E', 'LD_LIBRARY_PATH=$libraries']

[properties]
sys_root = '$root'
pkg_config_libdir = '$libraries/pkgconfig'

[built-in options]
c_args = ['-isystem', '$root/usr/include', '-isystem', '$root/usr/include/aarch64-linux-gnu']
c_link_args = ['-L$libraries', '-Wl,-rpath-link,$libraries']
TEXT
[ -f build-aarch64/build.ninja ] ||
    meson setup build-aarch64 --cross-file .tools/arm64/cross.ini -Dwerror=true -Ddebug=false -Ddrivers=true -Dunit_tests=true -Debpf=enabled
[ $# -eq 0 ] || exec ninja -C build-aarch64 "$@"
# The program that writes these cannot remove them under QEMU, which lacks openat2.
rm -rf build-aarch64/man/man?
ninja -C build-aarch64 -k 0
# QEMU 7.2's user mode has no openat2, makes vfork() a fork, and cannot execute a helper.
meson test -C build-aarch64 --list | grep -vx -e tree -e fifos -e seeds_files -e seeds_image -e spawn -e git_index |
    xargs meson test -C build-aarch64 --no-rebuild --print-errorlogs
