#!/usr/bin/env bash
# Unpacks CPython's tests of the operating system's interface into .tools/cpython. Installing their package could
# upgrade the machine's Python.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
[ ! -e .tools/cpython ] || exit 0

mkdir -p .tools
work=$(mktemp -d "$PWD/.tools/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get -qq download libpython3.11-testsuite 2>/dev/null
dpkg -x ./*.deb package
mkdir -p cpython/test
cp -r /usr/lib/python3.11/test/{__init__.py,support} cpython/test
mv package/usr/lib/python3.11/test/{test_{os,posix,shutil,fcntl,mmap,tempfile,pathlib,pty,signal,subprocess,socket}.py,mapping_tests.py,signalinterproctester.py,tf_inherit_check.py,subprocessdata} cpython/test
# An emulated guest would spend longer compiling some of them than running them.
/usr/bin/python3.11 -m compileall -qf --invalidation-mode unchecked-hash cpython
mv cpython ..
