/* The roles "upload" and "download", which move a file or a tree between the host and a command's pipe. Each
 * is handed one file or directory of the host's, and then the pipe. Its input is a struct copy_request, the
 * host's path, and the lists of the masked and the unmasked paths. Its answer is the list of the paths that
 * it has left out. -EPIPE says that the command's end may be to blame.
 */
#pragma once

#include "base/helper.h"

/* What a download makes in the directory that it is handed. */
#define DOWNLOADED "downloaded"
#define COPY_MAX_SKIPPED 1000

struct copy_request {
    int host, pipe;
    uint64_t room;     /* for a download: the bytes that it may take */
    uint64_t names;    /* and the inodes */
    bool refuses_tree; /* for a download: fail with -EEXIST if it is a directory */
};

helper_function copy_prepare, upload_main, download_main;
