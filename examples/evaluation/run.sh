#!/bin/sh
# Builds a small image, and scores five patches to the repository in it. It needs Debian's busybox-static, and
# no network. A real task names a real image, such as docker://…, and needs no such step.
set -eu
here=$(dirname "$(realpath "$0")")
specjail=${SPECJAIL_BIN:-specjail}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/root/bin" "$work/image"
cp "$(command -v busybox)" "$work/root/bin/busybox"
for program in sh cp mv rm patch sed sleep tr; do
    ln -s busybox "$work/root/bin/$program"
done
cp -R "$here/repository" "$work/root/testbed"
tar -cf "$work/layer" -C "$work/root" --sort=name --mtime=@0 --owner=0 --group=0 --mode=u+w .

# Moves a file into the image under its digest, and prints what a manifest says of it.
add() {
    digest=$(sha256sum <"$2" | cut -d' ' -f1)
    printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s}' \
        "$1" "$digest" "$(wc -c <"$2")"
    mv "$2" "$work/image/$digest"
}
cat >"$work/config" <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"WorkingDir": "/testbed"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer" | cut -d' ' -f1)"]}}
END
cat >"$work/image/manifest.json" <<END
{"schemaVersion": 2, "config": $(add config.v1+json "$work/config"), "layers": [$(add layer.v1.tar "$work/layer")]}
END
"$specjail" image pull "dir:$work/image" slug-example >&2

python3 "$here/evaluate.py" "$here/tasks.jsonl" "$here/predictions.jsonl" "$@"
