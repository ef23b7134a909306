# shellcheck shell=bash disable=SC2034
# What ./dev needs, by Debian's package names, and how it gets it.

# shellcheck source=tools/need.sh
. "$(dirname "${BASH_SOURCE[0]}")/need.sh"

BUILD_PACKAGES=(gcc make libc6-dev meson ninja-build pkgconf libjansson-dev libgit2-dev libc-ares-dev libyaml-dev libmd-dev libpcre2-dev libfuse3-dev libarchive-dev libssl-dev libhttp-parser-dev zlib1g-dev clang libbpf-dev)
LINT_PACKAGES=(clang-format clang-tidy mypy shellcheck libcmocka-dev)
BENCH_PACKAGES=(python3 busybox-static zstd bubblewrap git iproute2 openssl ripgrep socat time qemu-system-x86)
FUZZ_PACKAGES=(clang libclang-rt-dev libcmocka-dev)
CROSS_PACKAGES=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
PACKAGING_PACKAGES=(dpkg-dev python3-mesonpy python3-pip python3-wheel libsqlite3-dev libacl1-dev liblz4-dev libzstd-dev libgpg-error-dev)
TEST_PACKAGES=(
    libcmocka-dev python3-pytest python3-pytest-xdist python3-hypothesis python3-yaml python3-jsonschema python3-markdown-it
    python3-matplotlib
    ca-certificates curl git gdb iproute2 less nodejs:node openssl procps strace vim zsh fish man-db
    attr cmake g++ libnss-extrausers npm:npm openssh-client libwrap0 gnupg sqlite3 qemu-system-x86
    busybox-static skopeo umoci zstd
)
FULL_TEST_PACKAGES=(
    debootstrap e2fsprogs systemd dbus-user-session qemu-system-arm
    bzip2 cargo:cargo chromium:chromium default-jdk-headless:javac golang-go:go python3-venv
    python3-pip python3-setuptools python3-wheel bubblewrap socat git-lfs
    gh jq python3-requests python3-httpx ripgrep
)

# Debian 12 has no ruff: it goes into .tools, from conda-forge or else from PyPI.
need_ruff() {
    PATH=$PATH:$PWD/.tools/ruff/bin
    if command -v ruff >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/.tools/ruff" -c conda-forge ruff >/dev/null
    else
        need python3-venv
        /usr/bin/python3 -m venv .tools/ruff
        .tools/ruff/bin/pip install -q ruff
    fi
}

# Nor has it uv, whose test skips without it.
want_uv() {
    if [ ! -e .tools/uv ] && command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/.tools/uv" -c conda-forge uv >/dev/null
    fi
}

# Nor Python 3.9, the oldest that the package supports.
want_oldest_python() {
    if [ ! -e .tools/python39 ] && command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/.tools/python39" -c conda-forge python=3.9 >/dev/null
    fi
}

# Nor Ray.
want_ray() {
    if [ ! -e .tools/ray ] && command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/.tools/ray" -c conda-forge 'ray-core=2.54' python=3.11 >/dev/null
    fi
}

# Debian 12 has no opa either. Without it, the tests that compile Rego skip and say so.
want_opa() {
    PATH=$PATH:$PWD/.tools/opa/bin
    if command -v opa >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/.tools/opa" -c conda-forge 'opa=1.17' >/dev/null
    else
        echo "dev: opa is not on PATH, and there is no micromamba to fetch it; its tests will skip" >&2
    fi
}

# Debian 12's runsc is too old. The one from its backports goes into .tools, so that apt's sources stay as they are.
want_runsc() {
    if ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
        need runsc:runsc
    elif ! tools/runsc-backport.sh; then
        echo "dev: no runsc from backports; gVisor's tests take the one on PATH, or skip" >&2
    fi
}
