#!/bin/sh
# embed-program.sh NAME [FILE]: prints assembly that defines NAME as the file's bytes, and NAME_size.
set -eu
# The checksum is for compiler caches, which do not look into included binaries.
contents=${2:+".incbin \"$2\" /* $(cksum <"$2") */"}
cat <<TEXT
.section .rodata
.global $1, $1_size
.balign 4096
$1:
$contents
end:
.balign 8
$1_size:
.quad end - $1
.section .note.GNU-stack, "", %progbits
TEXT
