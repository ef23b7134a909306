/* The directory beside the reports, which has one directory for each job that collects files. */
#include <ctype.h>
#include <sys/file.h>

#include "base/text.h"
#include "base/tree.h"
#include "ops/batch.h"

#define MAX_PLAIN_NAME 180

int batch_collected_open(struct batch_collected *collected, const char *reports, bool creates,
                         struct error *error) {
    size_t stem = strlen(reports) - (ends_with(reports, ".jsonl") ? strlen(".jsonl") : 0);
    AUTO_FREE char *path = xasprintf("%.*s.collected", (int)stem, reports);
    if (creates && mkdir(path, 0777) < 0 && errno != EEXIST)
        return fail(error, last_error(), "cannot make %s for the collected files", path);
    /* As with the reports, an earlier command may have planted a link. */
    collected->fd = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (collected->fd < 0 && !creates)
        return 0;
    if (collected->fd == -ENOTDIR || collected->fd == -ELOOP)
        return refuse(error, "%s is a link or a file, so it cannot hold the collected files", path);
    CHECK(collected->fd < 0 ? collected->fd
                            : read_link(AT_FDCWD, fd_path(collected->fd).text, &collected->path),
          error, "cannot open %s", path);
    int locked = creates ? sys(flock(collected->fd, LOCK_EX | LOCK_NB)) : 0;
    if (locked == -EWOULDBLOCK)
        return refuse(error, "another batch is collecting into %s; wait for it, or give another --output",
                      path);
    CHECK(locked, error, "cannot lock %s", path);
    return 0;
}

/* No two ids have the same name, and none leads elsewhere, is hidden or looks like an option. */
static int add_name(struct buffer *name, const char *id, struct error *error) {
    struct digest digest;
    for (const char *at = id; *at; at++)
        buffer_addf(name,
                    isalnum((uint8_t)*at) || *at == '_' || (at > id && strchr(".-", *at)) ? "%c" : "%%%02X",
                    (uint8_t)*at);
    if (name->size > MAX_PLAIN_NAME) {
        TRY(digest_bytes(name, &digest, error));
        buffer_truncate(name, MAX_PLAIN_NAME);
        buffer_addf(name, "+%s", digest.hex);
    }
    return name->failed ? out_of_memory(error) : 0;
}

int batch_collected_renew(const struct batch_collected *collected, struct batch_job *job,
                          struct error *error) {
    AUTO(buffer_free) struct buffer name = {0};
    TRY(add_name(&name, job->id, error));
    job->setup.collect_path = path_join(collected->path, name.data);
    CHECK(tree_remove(collected->fd, name.data), error, "cannot remove %s", job->setup.collect_path);
    int fd = job->setup.collect_fd = open_or_make_directory(collected->fd, name.data, 0777);
    CHECK(fd, error, "cannot make %s", job->setup.collect_path);
    return fd;
}

void batch_collected_close(struct batch_collected *collected) {
    fd_close(&collected->fd);
    free(TAKE(collected->path));
}
