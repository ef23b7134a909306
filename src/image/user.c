#include "image/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "image/unpack.h"

/* A larger /etc/passwd or /etc/group counts as missing. */
#define MAX_FILE (16 * MIB)

static void close_stream(FILE **stream) {
    if (*stream)
        BEST_EFFORT(fclose(*stream));
}

/* NULL if the image has no such file. */
static FILE *open_in_root(int root, const char *path, struct buffer *bytes) {
    AUTO(resolved_free) struct resolved place = {0};
    if (path_resolve_in(path, read_link_in_root, &root, &place) < 0)
        return NULL;
    AUTO_CLOSE int file = open_regular(root, place.path + 1);
    return file >= 0 && read_all(file, bytes, MAX_FILE) == 0 && bytes->size
               ? fmemopen(bytes->data, bytes->size, "r")
               : NULL;
}

/* -1 for a name. An empty text stands for root. */
static int64_t number_of(const char *text) {
    unsigned long long number = strtoull(text, NULL, 10);
    return text[strspn(text, "0123456789")] || number > INT32_MAX ? -1 : (int64_t)number;
}

static const struct passwd *find_user(int root, const char *user) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(close_stream) FILE *file = open_in_root(root, "/etc/passwd", &bytes);
    int64_t uid = number_of(user);
    const struct passwd *entry = NULL;
    while (file && (entry = fgetpwent(file)))
        if (uid < 0 ? streq(entry->pw_name, user) : entry->pw_uid == uid)
            break;
    return entry;
}

static int64_t find_group(int root, const char *group) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(close_stream) FILE *file = number_of(group) < 0 ? open_in_root(root, "/etc/group", &bytes) : NULL;
    for (const struct group *entry; file && (entry = fgetgrent(file));)
        if (streq(entry->gr_name, group))
            return entry->gr_gid;
    return number_of(group);
}

int image_user_main(struct helper_job *job, struct error *error) {
    AUTO_FREE char *user = read_string(&job->input);
    if (!user || !job->fds.count)
        return refuse(error, "the image-user helper's request is too short");
    char *group = strchrnul(user, ':');
    if (*group)
        *group++ = '\0';
    const struct passwd *entry = find_user(job->fds.items[0], user);
    int64_t uid = entry ? entry->pw_uid : number_of(user);
    int64_t gid = *group ? find_group(job->fds.items[0], group) : entry ? entry->pw_gid : 0;
    if (uid < 0 || uid > INT32_MAX)
        return refuse(error, "the image's user '%.100s' is not in its /etc/passwd", user);
    if (gid < 0 || gid > INT32_MAX)
        return refuse(error, "the image's group '%.100s' is not in its /etc/group", group);
    const char *home = entry && entry->pw_dir ? entry->pw_dir : "";
    buffer_put_u32(&job->answer, uid);
    buffer_put_u32(&job->answer, gid);
    buffer_put_string(&job->answer, strlen(home) < PATH_MAX - 1 ? home : "");
    return 0;
}
