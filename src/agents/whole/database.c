#include "agents/whole/database.h"

#include <sys/file.h>

#include "base/fd.h"
#include "base/tree.h"

#define TIMEOUT (120 * SECOND)
/* Names in a directory beside the private one. The second has the time of the last import. */
#define EXPORT "export.db"
#define STAMP "imported"

static int64_t modified_at(const char *path, const char *suffix) {
    AUTO_FREE char *whole = xasprintf("%s%s", path, suffix);
    struct stat status;
    return stat(whole, &status) == 0 ? status_time(status.st_mtim) : 0;
}

static int call(const char *role, const char *to, const char *from, const struct buffer *more,
                struct buffer *answer, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO_CLOSE int written = open_parent_of(to), read = open_parent_of(from);
    CHECK(MIN(written, read), error, "cannot reach %s", written < 0 ? to : from);
    buffer_put_string(&input, to);
    buffer_put_string(&input, from);
    buffer_add(&input, buffer_text(more), more->size);
    return helper_call(&(struct helper_request){role, &input, (int[]){written, read}, 2, TIMEOUT}, answer,
                       error);
}

int database_import(const struct agent_place *place, const char *workspace, const struct identity *owner,
                    struct error *error) {
    AUTO(buffer_free) struct buffer filter = {0}, answer = {0}, none = {0};
    const char *name = place->clauses.holds.items[0];
    AUTO_FREE char *spelled =
        xasprintf("%.*s%s", (int)(path_last_name(place->path) - place->path), place->path, name);
    AUTO_FREE char *source = realpath(spelled, NULL), *own = path_join(place->host.path, name);
    AUTO_FREE char *beside = xasprintf("%s.import", place->host.path), *export = path_join(beside, EXPORT);
    int64_t since = modified_at(own, "") ? modified_at(beside, "/" STAMP) : 0;
    struct timespec begun;
    if (!source || MAX(modified_at(source, ""), modified_at(source, "-wal")) < since)
        return 0;
    clock_gettime(CLOCK_REALTIME_COARSE, &begun);
    AUTO_CLOSE int directory = mkdir(beside, 0700) < 0 && errno != EEXIST
                                   ? last_error()
                                   : open_canonical(beside, O_RDONLY | O_DIRECTORY);
    CHECK(directory < 0 ? directory : sys(flock(directory, LOCK_EX)) ?: tree_remove(directory, EXPORT), error,
          "cannot write in %s", beside);
    buffer_put_string(&filter, workspace);
    buffer_put_u64(&filter, since / MILLISECOND);
    int result = call("agent-export", export, source, &filter, &answer, error);
    if (result == 0 && answer.size && *answer.data)
        result = call("agent-import", own, export, &none, NULL, error);
    unlinkat(directory, EXPORT, 0);
    if (identity_is_shifted(owner))
        BEST_EFFORT(lchown(own, owner->host_uid, owner->host_gid));
    TRY(result);
    AUTO_CLOSE int stamp = open_beneath(directory, STAMP, O_WRONLY | O_CREAT);
    BEST_EFFORT(futimens(stamp, (struct timespec[]){begun, begun}));
    return 0;
}
