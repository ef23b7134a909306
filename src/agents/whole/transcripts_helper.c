/* The role "agent-transcripts". It copies a project's own transcripts into the sandbox where no overlay shows
 * them, and copies out what is written there. It makes only directories and plain files that cannot be
 * executed, and removes only what has moved. A bare client may be writing to the same files, so lines are
 * appended whole.
 *
 * The host's directory is not bound in, since a link there would lead the bare client's next write
 * anywhere. */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "agents/whole/blank.h"
#include "agents/whole/label.h"
#include "agents/whole/projects.h"
#include "agents/whole/state.h"
#include "base/text.h"
#include "base/tree.h"

#define PERIOD_MS 500
#define MAX_DEPTH 16
#define MAX_FILE (4 * GIB)
#define MAX_LIST (256 * MIB)
#define TAIL 256
#define MAX_BACKUPS 1000
#define DRAFT ".specjail-incoming"

/* What is known of a file that has been copied, in either direction. */
struct record {
    struct stat inside, host; /* as they were then. The host's is zeroed once another has written there. */
    uint64_t copied;          /* how much of the sandbox's */
    uint64_t tail;            /* a hash of the end of that */
    uint64_t inherited;       /* how much of the host's is older than the agent, and has no backup */
};

struct copier {
    struct transcript_job job;
    const struct transcript_place *place;
    const struct transcript_place *projects; /* the one with `where {KEY}`, or NULL */
    struct strings mounted;                  /* its directories that the sandbox has by other means */
    struct strings present;                  /* the conversations that the sandbox has there in the end */
    json_t *indexes;                         /* of the records, by path */
    struct {
        struct record *items;
        size_t count;
    } records;
    struct project_label label; /* the place's */
    bool is_last;
    struct error *error;
    int failure;
};

static struct record *record_of(struct copier *copier, const char *path) {
    const json_t *index = json_object_get(copier->indexes, path);
    if (index)
        return &copier->records.items[json_integer_value(index)];
    json_object_set_new_nocheck(copier->indexes, path, json_integer((json_int_t)copier->records.count));
    return LIST_ADD(&copier->records);
}

static bool is_same(const struct stat *known, const struct stat *now) {
    return same_inode(known, now) && known->st_size == now->st_size &&
           same_time(known->st_ctim, now->st_ctim);
}

static uint64_t tail_of(int file, uint64_t end) {
    char bytes[TAIL];
    size_t size = MIN(end, TAIL);
    return pread(file, bytes, size, (off_t)(end - size)) == (ssize_t)size
               ? hash_bytes(HASH_START, bytes, size)
               : 0;
}

/* Its path in the directory of projects, or NULL. */
static const char *in_projects(const struct copier *copier, const char *path) {
    return copier->projects ? path_below(path, copier->projects->path) : NULL;
}

static bool is_conversation(const struct copier *copier, const char *path) {
    const char *slash = strchr(in_projects(copier, path) ?: "", '/');
    return copier->projects && slash && !strchr(slash + 1, '/');
}

/* A directory that is a place by itself is the workspace's own. All in it belongs, as after a project's move,
 * but the conversations of another project with the same name. */
static bool conversation_belongs(const struct copier *copier, struct spot spot, const char *path) {
    AUTO_FREE char *project = project_of_conversation(spot.directory, spot.name, copier->projects->where);
    AUTO_FREE char *above = xstrdup(path);
    path_to_parent(above);
    if (project && label_covers(&copier->label, project))
        return true;
    FOR_EACH(place, &copier->job.places)
        if (streq(place->path, above))
            return !project || !project_has_name(project, path_last_name(above));
    return false;
}

static bool is_left_out(const struct copier *copier, const char *path) {
    return path_below_any(path, &copier->job.hidden) || strings_contain(&copier->mounted, path);
}

/* With `where KEY` a file's first line tells. With `where .NAME` that file tells for its directory. */
static bool belongs(const struct copier *copier, struct spot spot, const char *path, bool is_a_directory,
                    unsigned depth) {
    const char *where = copier->place->where;
    if (is_conversation(copier, path))
        return conversation_belongs(copier, spot, path);
    if (copier->place == copier->projects)
        return depth > 0 || (is_a_directory && project_may_be_within(copier->job.workspace, spot.name));
    if (!*where || (*where == '.' ? depth > 0 : is_a_directory))
        return true;
    AUTO_FREE char *label = *where == '.' ? path_join(spot.name, where) : xstrdup(spot.name);
    AUTO_CLOSE int file = open_regular(spot.directory, label);
    return file >= 0 && label_is_in_file(&copier->label, file);
}

static int note_copy(struct copier *copier, const char *path, int inside, const struct stat *original) {
    struct record *record = record_of(copier, path);
    TRY(sys(futimens(inside, (struct timespec[]){original->st_atim, original->st_mtim})));
    TRY(sys(fchown(inside, copier->job.uid, copier->job.gid)) ?: sys(fstat(inside, &record->inside)));
    record->host = *original;
    record->copied = record->inherited = record->inside.st_size;
    record->tail = tail_of(inside, record->copied);
    return 0;
}

static int make_inside(const struct copier *copier, struct spot spot) {
    AUTO_CLOSE int made = open_or_make_directory(spot.directory, spot.name, 0700);
    TRY(made < 0 ? made
                 : sys(fchownat(spot.directory, spot.name, copier->job.uid, copier->job.gid,
                                AT_SYMLINK_NOFOLLOW)));
    return fd_take(&made);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int copy_in(struct copier *copier, int host, struct spot to, const char *above, unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int inside = make_inside(copier, to);
    TRY(inside < 0 ? inside : directory_list(host, &names));
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(above, *name);
        struct stat status;
        if (fstatat(host, *name, &status, AT_SYMLINK_NOFOLLOW) < 0 || is_left_out(copier, path) ||
            !belongs(copier, (struct spot){host, *name}, path, S_ISDIR(status.st_mode), depth))
            continue;
        AUTO_CLOSE int from = S_ISDIR(status.st_mode) ? open_beneath(host, *name, O_PATH | O_DIRECTORY)
                                                      : open_regular(host, *name);
        if (from < 0 || depth == MAX_DEPTH)
            continue;
        if (S_ISDIR(status.st_mode)) {
            TRY(copy_in(copier, from, (struct spot){inside, *name}, path, depth + 1));
            continue;
        }
        TRY(tree_remove(inside, *name));
        AUTO_CLOSE int copy = open_beneath(inside, *name, O_RDWR | O_CREAT | O_EXCL);
        TRY(copy < 0 ? copy : copy_contents(from, copy) ?: note_copy(copier, path, copy, &status));
    }
    /* Each would be looked into at every turn. */
    if (depth)
        unlinkat(to.directory, to.name, AT_REMOVEDIR);
    return 0;
}

/* An overlay shows a whole directory. What is removed through it stays on the host. */
static int hide_others(const struct copier *copier, int projects, const struct transcript_place *place) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int inside = open_at(projects, path_last_name(place->path), O_PATH | O_DIRECTORY | O_NOFOLLOW);
    TRY(inside < 0 ? inside : directory_list(place->host, &names));
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(place->path, *name);
        if (!is_left_out(copier, path) &&
            !conversation_belongs(copier, (struct spot){place->host, *name}, path))
            TRY(tree_remove(inside, *name));
    }
    return 0;
}

static int prepare_projects(struct copier *copier) {
    AUTO(strings_free) struct strings names = {0};
    const struct transcript_place *projects = copier->projects;
    AUTO_CLOSE int inside = make_inside(copier, (struct spot){projects->inside, projects->name});
    TRY(inside < 0 ? inside : directory_list(inside, &names));
    FOR_EACH(name, &names)
        strings_take(&copier->mounted, path_join(projects->path, *name));
    FOR_EACH(place, &copier->job.places) {
        if (!streq(in_projects(copier, place->path) ?: "", path_last_name(place->path)))
            continue;
        strings_add(&copier->mounted, place->path);
        TRY(place->is_layer ? hide_others(copier, inside, place) : 0);
    }
    return 0;
}

/* For one file with lines of many projects. */
static int copy_lines_in(struct copier *copier, const struct transcript_place *place,
                         const struct stat *status) {
    AUTO(buffer_free) struct buffer all = {0}, own = {0};
    TRY(read_all(place->host, &all, MAX_LIST));
    for (const char *line = all.data, *end; line && (end = memchr(line, '\n', all.data + all.size - line));
         line = end + 1)
        if (!*place->where || label_is_in_line(&copier->label, line, end - line))
            buffer_add(&own, line, end + 1 - line);
    TRY(buffer_status(&own) ?: tree_remove(place->inside, place->name));
    AUTO_CLOSE int copy = open_beneath(place->inside, place->name, O_RDWR | O_CREAT | O_EXCL);
    return copy < 0 ? copy : write_all(copy, buffer_text(&own), own.size) ?: note_copy(copier, place->path, copy, status);
}

/* A word that is to be blanked must not come together from two writes. */
static int end_line(const struct copier *copier, int file) {
    off_t size = lseek(file, 0, SEEK_END);
    char last = '\n';
    if (copier->place->without.count && size > 0 && pread(file, &last, 1, size - 1) < 0)
        return last_error();
    return last == '\n' ? 0 : write_all(file, "\n", 1);
}

/* Appends the lines between `*copied` and `end`. A half one waits. The last time it is ended, or it would
 * spoil the line that a client writes next. */
static int append_lines(const struct copier *copier, int from, uint64_t *copied, uint64_t end, int to) {
    AUTO(buffer_free) struct buffer piece = {0};
    while (*copied < end) {
        size_t size = MIN(end - *copied, 64 * MIB);
        char *room = buffer_reserve(&piece, size + 1);
        ssize_t got = room ? pread(from, room, size, (off_t)*copied) : -1;
        if (got <= 0)
            return got ? last_error() : 0;
        const char *last = memrchr(room, '\n', got);
        if (!last && !copier->is_last && size < 64 * MIB)
            return 0;
        size = last ? (size_t)(last + 1 - room) : (size_t)got;
        bool is_cut = !last && size < 64 * MIB;
        room[size] = '\n';
        blank_words(room, size, &copier->place->without, &copier->label);
        TRY(end_line(copier, to) ?: write_all(to, room, size + is_cut));
        *copied += size;
    }
    return 0;
}

static bool is_same_letter(char a, char b) {
    return a == b || ((a == BLANK_LETTER || b == BLANK_LETTER) && a != '\n' && b != '\n');
}

/* How much of two files is the same, in whole lines. Either may have been blanked. */
static uint64_t common_lines(int a, int b) {
    static char left[64 * KIB], right[64 * KIB];
    for (uint64_t offset = 0, lines = 0;; offset += sizeof left) {
        ssize_t size = pread(a, left, sizeof left, (off_t)offset),
                other = pread(b, right, sizeof right, (off_t)offset), same = 0;
        for (; same < MIN(size, other) && is_same_letter(left[same], right[same]); same++)
            lines = left[same] == '\n' ? offset + same + 1 : lines;
        if (same < (ssize_t)sizeof left)
            return lines;
    }
}

/* Whether that file says whose it is, or whose its directory is. */
static bool is_label(const struct copier *copier, const char *name) {
    const char *where = copier->place->where;
    return name && *where && *where != '{' && (*where != '.' || streq(name, where));
}

/* Numbered, as `cp --backup` makes them. */
static int back_up(struct spot spot) {
    int result = -EEXIST;
    AUTO_CLOSE int file = open_regular(spot.directory, spot.name);
    TRY(file);
    for (int number = 1; result == -EEXIST && number <= MAX_BACKUPS; number++) {
        AUTO_FREE char *name = xasprintf("%s.~%d~", spot.name, number);
        AUTO_CLOSE int copy = open_beneath(spot.directory, name, O_WRONLY | O_CREAT | O_EXCL);
        result = copy < 0 ? copy : copy_contents(file, copy);
    }
    return result;
}

/* Half a line waits for its end. */
static int blank_draft(const struct copier *copier, int draft, const char *name) {
    off_t size = lseek(draft, 0, SEEK_END);
    if (!copier->place->without.count || !strstr(name, ".json") || size <= 0)
        return 0;
    char *text = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, draft, 0);
    if (text == MAP_FAILED)
        return last_error();
    blank_words(text, size, &copier->place->without, &copier->label);
    const char *last = memrchr(text, '\n', size);
    off_t whole = last ? last + 1 - text : 0;
    munmap(text, size);
    return ends_with(name, ".jsonl") && !copier->is_last ? sys(ftruncate(draft, whole)) : 0;
}

/* A label is judged in the draft, where the agent can no longer change it. */
static int replace(const struct copier *copier, int from, struct spot to, bool backs_up) {
    struct short_text draft = short_format(DRAFT "-%d", getpid());
    unlinkat(to.directory, draft.text, 0);
    AUTO_CLOSE int copy = open_beneath(to.directory, draft.text, O_RDWR | O_CREAT | O_EXCL);
    int result = copy < 0 ? copy : copy_contents(from, copy) ?: blank_draft(copier, copy, to.name);
    if (result == 0 && is_label(copier, to.name) && !label_is_in_file(&copier->label, copy))
        result = -EPERM;
    if (result == 0 && backs_up)
        result = back_up(to);
    result = result ?: sys(renameat(to.directory, draft.text, to.directory, to.name));
    if (result < 0)
        unlinkat(to.directory, draft.text, 0);
    return result;
}

/* Without a name, `to.directory` is the one file of many projects, which can only grow. */
static int copy_file_out(struct copier *copier, struct spot from, struct spot to, const char *path) {
    struct record *record = record_of(copier, path);
    struct stat inside, host = {0};
    AUTO_CLOSE int file = open_regular(from.directory, from.name);
    if (file < 0 || fstat(file, &inside) < 0 || (is_same(&record->inside, &inside) && !copier->is_last))
        return 0;
    if (is_same(&record->inside, &inside) && record->copied == (uint64_t)inside.st_size)
        return 0;
    if ((uint64_t)inside.st_size > MAX_FILE)
        return -EFBIG;
    bool has_lines = !to.name || ends_with(to.name, ".jsonl"), is_known = record->inside.st_mode;
    bool may_start = has_lines && !is_label(copier, to.name);
    AUTO_CLOSE int old = to.name ? open_beneath(to.directory, to.name,
                                                O_RDWR | O_APPEND | O_NONBLOCK | (may_start ? O_CREAT : 0))
                                 : fd_dup(to.directory);
    TRY(old == -ENOENT ? 0 : old < 0 ? old : sys(fstat(old, &host)));
    bool is_alone = is_known ? is_same(&record->host, &host)
                             : !host.st_size || status_time(host.st_ctim) < copier->job.started;
    bool has_grown = is_known && record->copied <= (uint64_t)inside.st_size &&
                     record->tail == tail_of(file, record->copied) && (host.st_size || !to.name) &&
                     (!is_alone || !to.name || same_inode(&record->inside, &inside));
    if (!is_known)
        record->inherited = host.st_size;
    if (has_lines && !has_grown)
        record->copied = to.name ? common_lines(file, old) : (uint64_t)inside.st_size;
    if (has_lines && (may_start || host.st_size) &&
        (has_grown || !to.name || !is_alone || record->copied == (uint64_t)host.st_size)) {
        TRY(append_lines(copier, file, &record->copied, inside.st_size, old));
    } else {
        /* No undo reaches these files, so an earlier conversation and another writer's text are kept. */
        bool backs_up = host.st_size && (has_lines ? record->copied < record->inherited
                                                   : !is_alone && same_contents(file, old) != 1);
        TRY(replace(copier, file, to, backs_up));
        record->inherited = backs_up ? 0 : record->inherited;
        TRY(sys(fstatat(to.directory, to.name, &host, AT_SYMLINK_NOFOLLOW)));
        record->copied = host.st_size;
        is_alone = true;
    }
    record->tail = tail_of(file, record->copied);
    record->inside = inside;
    /* A second write within the same tick of the clock would not show. */
    if (status_time(inside.st_ctim) >= clock_read(CLOCK_REALTIME_COARSE))
        record->inside.st_ctim.tv_sec = 0;
    if (!is_alone || !to.name || fstatat(to.directory, to.name, &record->host, AT_SYMLINK_NOFOLLOW) < 0)
        record->host = (struct stat){0};
    return 0;
}

/* Only the last try counts, since a full disk may have room again by then. */
static void note_failure(struct copier *copier, int result, const char *path) {
    if (result < 0 && copier->is_last)
        copier->failure = fail(copier->error, result, "cannot write %s", path);
}

/* The agent may write over no backup, and over no draft of another agent's. */
static bool is_own_name(const char *name) {
    return after_prefix(name, DRAFT) || (strstr(name, ".~") && ends_with(name, "~"));
}

/* Tells of a conversation or a memory that is for another project. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static void note_dropped(struct copier *copier, struct spot spot, const char *path, unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_FREE char *project = project_of_conversation(spot.directory, spot.name, copier->projects->where);
    AUTO_CLOSE int directory = open_beneath(spot.directory, spot.name, O_PATH | O_DIRECTORY);
    if (project || ends_with(spot.name, ".md"))
        copier->failure = refuse(copier->error, "%s may be another project's", path);
    else if (directory >= 0 && depth < MAX_DEPTH)
        directory_list(directory, &names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *below = path_join(path, *name);
        note_dropped(copier, (struct spot){directory, *name}, below, depth + 1);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static void copy_out(struct copier *copier, int inside, int host, const char *above, unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(inside, &names);
    strings_sort(&names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(above, *name);
        struct spot from = {inside, *name}, to = {host, *name};
        struct stat status, theirs = {0};
        if (fstatat(inside, *name, &status, AT_SYMLINK_NOFOLLOW) < 0 || is_left_out(copier, path))
            continue;
        /* A whiteout stands for a conversation that the client has moved, or removed. */
        if (copier->is_last && is_conversation(copier, path) && ends_with(*name, ".jsonl")) {
            if (S_ISCHR(status.st_mode))
                record_of(copier, path);
            else
                strings_add(&copier->present, path);
        }
        if (!(S_ISREG(status.st_mode) || (S_ISDIR(status.st_mode) && depth < MAX_DEPTH)) ||
            ends_with(*name, ".lock") || is_own_name(*name))
            continue;
        if (S_ISREG(status.st_mode) && !copier->is_last && is_same(&record_of(copier, path)->inside, &status))
            continue;
        fstatat(host, *name, &theirs, AT_SYMLINK_NOFOLLOW);
        /* Neither may another project's be written, nor one be planted for it. */
        if (!belongs(copier, from, path, S_ISDIR(status.st_mode), depth)) {
            if (copier->is_last && in_projects(copier, path))
                note_dropped(copier, from, path, depth);
            continue;
        }
        /* The line that names the project may not have been whole at the last look. */
        bool is_begun = is_conversation(copier, path) && record_of(copier, path)->inside.st_mode;
        if (theirs.st_mode && ((theirs.st_mode ^ status.st_mode) & S_IFMT ||
                               ((theirs.st_size || S_ISDIR(theirs.st_mode)) && !is_begun &&
                                !belongs(copier, to, path, S_ISDIR(status.st_mode), depth)))) {
            note_failure(copier, -EEXIST, path);
            continue;
        }
        if (S_ISREG(status.st_mode)) {
            note_failure(copier, copy_file_out(copier, from, to, path), path);
            continue;
        }
        AUTO_CLOSE int source = open_beneath(inside, *name, O_PATH | O_DIRECTORY);
        AUTO_CLOSE int target = open_or_make_directory(host, *name, 0700);
        note_failure(copier, target, path);
        if (source >= 0 && target >= 0)
            copy_out(copier, source, target, path, depth + 1);
    }
}

/* The client moves a conversation when it enters or leaves a worktree, and would resume the stump that stayed
 * behind. That is removed only if the other file has all of it. */
static void remove_if_moved(const struct copier *copier, const char *path) {
    if (!is_conversation(copier, path) || strings_contain(&copier->present, path))
        return;
    AUTO_FREE char *above = xstrdup(path);
    path_to_parent(above);
    int projects = copier->projects->host;
    AUTO_CLOSE int directory = open_beneath(projects, path_last_name(above), O_PATH | O_DIRECTORY);
    struct spot spot = {directory, path_last_name(path)};
    FOR_EACH(other, &copier->present) {
        if (!streq(path_last_name(*other), spot.name) || !conversation_belongs(copier, spot, path))
            continue;
        AUTO_CLOSE int old = open_regular(directory, spot.name),
                       moved = open_regular(projects, in_projects(copier, *other));
        uint64_t common = common_lines(old, moved);
        struct stat status;
        if (common && fstat(old, &status) == 0 && common == (uint64_t)status.st_size)
            unlinkat(directory, spot.name, 0);
    }
}

static int visit(struct copier *copier, const struct transcript_place *place, bool is_start) {
    copier->label = label_make(copier->job.workspace, place->where);
    AUTO_FREE char *needle = copier->label.needle;
    struct spot inside = {place->inside, place->name};
    struct stat host;
    copier->place = place;
    TRY(sys(fstat(place->host, &host)));
    if (is_start)
        return place->is_layer         ? 0
               : S_ISDIR(host.st_mode) ? copy_in(copier, place->host, inside, place->path, 0)
                                       : copy_lines_in(copier, place, &host);
    AUTO_CLOSE int top = open_beneath(inside.directory, inside.name, O_PATH | O_DIRECTORY);
    if (!S_ISDIR(host.st_mode))
        note_failure(copier, copy_file_out(copier, inside, (struct spot){place->host}, place->path),
                     place->path);
    else if (top >= 0)
        copy_out(copier, top, place->host, place->path, 0);
    return 0;
}

int transcripts_main(struct helper_job *job, struct error *error) {
    static struct copier copier;
    copier = (struct copier){.indexes = xcheck(json_object()), .error = error};
    transcript_job_code(&(struct codec){.in = &job->input, .fds = job->fds}, &copier.job);
    CHECK(reader_finish(&job->input), error, "cannot read the list of transcripts");
    FOR_EACH(place, &copier.job.places)
        copier.projects = *place->where == '{' ? place : copier.projects;
    copier.label.workspace = copier.job.workspace;
    if (copier.projects)
        CHECK(prepare_projects(&copier), error, "cannot sort %s by project", copier.projects->path);
    FOR_EACH(place, &copier.job.places)
        CHECK(visit(&copier, place, true), error, "cannot copy %s for the agent", place->path);
    TRY(write_all(job->socket, "", 1));
    while (!copier.is_last) {
        char nudges[256];
        copier.is_last = poll(&(struct pollfd){job->socket, POLLIN, 0}, 1, PERIOD_MS) > 0 &&
                         read(job->socket, nudges, sizeof nudges) <= 0;
        FOR_EACH(place, &copier.job.places)
            BEST_EFFORT(visit(&copier, place, false));
    }
    for (void *at = json_object_iter(copier.indexes); at; at = json_object_iter_next(copier.indexes, at))
        remove_if_moved(&copier, json_object_iter_key(at));
    return copier.failure;
}
