/* What the program that stands in for ssh and gpg in a sandbox (proxy/git_client.c) and the credential proxy
 * say to each other, over plain TCP.
 *
 * The program sends a u32 size and that many bytes: words that each end in a NUL. They are "sign", or else
 * "ssh", $GIT_PROTOCOL, the destination, the port or "", and the remote command. Its standard input follows.
 * The proxy sends frames: a u8 type, a u32 size and the bytes. Numbers are little-endian. */
#pragma once

/* 198.18.0.2, on port 443. It stands in for GIT_SERVICE_HOST, and nothing is dialled for it. */
#define GIT_SERVICE_ADDRESS 198, 18, 0, 2
#define GIT_SERVICE_PORT 443
#define GIT_MAX_WORDS 4096 /* bytes */

#define GIT_SSH_PROGRAM "git-ssh"
#define GIT_SIGN_PROGRAM "git-sign"

enum git_frame {
    GIT_FRAME_OUTPUT = 1,
    GIT_FRAME_ERRORS,
    GIT_FRAME_EXIT, /* one byte, the status. It is the last. */
};
