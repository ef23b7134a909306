#include "gate/approvals.h"

#include "base/digest.h"

#define SECTION "approved-v1"
/* A larger file cannot be approved by its contents, and so is held each time. */
#define MAX_FILE (8 * MIB)
#define MAX_RECORDS 2000 /* of one commit */
#define LIFETIME_SECONDS (INT64_C(365) * 24 * 3600)

/* These also hold restrictions, such as specjail's own hook, which an older version would take away. */
static bool restricts(enum protection kind) {
    return kind == PROTECTED_GIT_CONFIG || kind == PROTECTED_POLICY || kind == PROTECTED_AGENT;
}

static bool name_record(const struct planned_tree *planned, uint32_t index, enum protection kind,
                        enum side side, const char *verdict, struct digest *name) {
    mode_t mode = version_on(&planned->plan->items[index], side)->mode;
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *path = manifest_full_path(planned->plan, index);
    buffer_addf(&text, "%s %s %c %s", verdict, protection_names[kind] ?: "secret", mode & 0111 ? 'x' : '-',
                path);
    buffer_put_u8(&text, 0);
    size_t head = text.size;
    return S_ISREG(mode) &&
           (side == AFTER ? changes_read(planned->changes, index, AFTER, &text, MAX_FILE)
                          : host_read(planned, index, &text, MAX_FILE)) == 0 &&
           !text.failed &&
           (side == BEFORE || change_speaks_for_itself(kind, text.data + head, text.size - head)) &&
           digest_bytes(&text, name, &(struct error){0}) == 0;
}

static bool is_current(int section, const char *name) {
    struct stat status;
    return fstatat(section, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           llabs(clock_read(CLOCK_REALTIME) / SECOND - status.st_mtim.tv_sec) < LIFETIME_SECONDS;
}

bool approval_exists(const char *state_path, const struct planned_tree *planned, uint32_t index,
                     enum protection kind) {
    AUTO_FREE char *path = state_path ? path_join(state_path, SECTION) : NULL;
    AUTO_CLOSE int section = path ? open_canonical(path, O_PATH | O_DIRECTORY) : -ENOENT;
    struct digest name;
    if (section < 0 || !name_record(planned, index, kind, AFTER, "approved", &name) ||
        !is_current(section, name.hex))
        return false;
    return !restricts(kind) || !planned->plan->items[index].before.mode ||
           (name_record(planned, index, kind, BEFORE, "approved", &name) && is_current(section, name.hex)) ||
           (name_record(planned, index, kind, BEFORE, "replaced", &name) && is_current(section, name.hex));
}

void approval_add(struct approval *approval, const struct planned_tree *planned, uint32_t index,
                  enum protection kind) {
    struct digest name;
    if (approval->records.count >= MAX_RECORDS ||
        !name_record(planned, index, kind, AFTER, "approved", &name))
        return;
    strings_add(&approval->records, name.hex);
    if (restricts(kind) && name_record(planned, index, kind, BEFORE, "replaced", &name))
        strings_add(&approval->records, name.hex);
}

int approval_save(const struct approval *approval, const struct state *state) {
    AUTO(strings_free) struct strings names = {0};
    if (!approval->records.count)
        return 0;
    AUTO_CLOSE int section = state_section(state, SECTION);
    TRY(section < 0 ? section : directory_list(section, &names));
    FOR_EACH(name, &names)
        if (!is_current(section, *name))
            unlinkat(section, *name, 0);
    FOR_EACH(name, &approval->records) {
        int result = write_new_file(section, *name, "", 0);
        TRY(result == -EEXIST ? sys(utimensat(section, *name, NULL, 0)) : result);
    }
    return 0;
}

void approval_free(struct approval *approval) {
    strings_free(&approval->globs);
    strings_free(&approval->records);
}
