#include "changes/found.h"

#include "base/path.h"
#include "base/text.h"

/* These bound what a run with no conflict pays, as when it removes a tree that is not in the page cache. */
#define MAX_TEXT MIB
#define MAX_EVENTS (4 * MIB)
#define BYTES_PER_SECOND (8 * MIB)
#define BYTES_PER_FILE (32 * KIB)

uint64_t found_digest(mode_t mode, uint64_t size, int64_t modified, int64_t changed) {
    const uint64_t fields[] = {portable_mode(mode), size, modified, changed};
    return hash_bytes(HASH_START, (const char *)fields, sizeof fields) | 1;
}

static uint64_t digest_of(const struct file_event *event) {
    return found_digest(event->mode, event->size, event->modified, event->changed);
}

/* Whether the host has the very file that init saw. A copy in a layer has another change time. */
static bool is_as_reported(int file, const struct file_event *event) {
    struct stat status;
    return fstat(file, &status) == 0 && (uint32_t)status.st_ino == (uint32_t)event->inode &&
           found_digest(status.st_mode, status.st_size, status_time(status.st_mtim),
                        status_time(status.st_ctim)) == digest_of(event);
}

/* Returns its cost in bytes. */
static size_t record_text(struct buffer *file_events, const struct roots *roots,
                          const struct file_event *event) {
    AUTO(buffer_free) struct buffer text = {0};
    struct file_event found = *event;
    found.kind = FILE_EVENT_FOUND;
    found.flags = 0;
    found.command_started = clock_read(CLOCK_REALTIME);
    FOR_EACH(root, roots) {
        const char *below = root->mode == WORKSPACE_OVERLAY && root_holds(root, event->path)
                                ? path_below(event->path, root->path)
                                : NULL;
        AUTO_CLOSE int place = below ? open_beneath(root->fd, below, O_PATH | O_NOFOLLOW) : -ENOENT;
        if (place < 0 || !is_as_reported(place, event))
            continue;
        /* The scan compares the access times of copies and their originals. */
        AUTO_CLOSE int file = open_at(AT_FDCWD, fd_path(place).text, O_RDONLY | O_NOATIME | O_NONBLOCK);
        bool has_text = event->size <= MAX_TEXT && file >= 0 && read_all(file, &text, MAX_TEXT) == 0 &&
                        is_as_reported(file, event);
        found.other = has_text ? text.data : NULL;
        file_event_encode(file_events, &found);
        return BYTES_PER_FILE + text.size;
    }
    return 0;
}

bool found_record(struct buffer *file_events, const struct roots *roots, const struct file_event *event,
                  struct found_budget *budget) {
    int64_t now = clock_now();
    if (now - budget->since >= SECOND)
        *budget = (struct found_budget){now};
    /* Installed packages come and go by the thousand, and nobody edits them. */
    if (event->kind != FILE_EVENT_COPY && S_ISREG(event->mode) && event->links == 1 &&
        file_events->size < MAX_EVENTS && budget->spent < BYTES_PER_SECOND &&
        !strstr(event->path, "/.git/") && !strstr(event->path, "/node_modules/") &&
        !strstr(event->path, "/site-packages/"))
        budget->spent += record_text(file_events, roots, event);
    return event->kind != FILE_EVENT_FOUND;
}

static struct entry *entry_of(struct manifest *manifest, const struct file_event *event) {
    uint32_t index =
        S_ISREG(event->mode) && *event->path ? manifest_find(manifest, event->path, NULL) : NO_ENTRY;
    return index == NO_ENTRY ? NULL : &manifest->items[index];
}

void found_note_digests(struct manifest *manifest, const struct file_events *file_events) {
    FOR_EACH(event, file_events) {
        struct entry *entry = entry_of(manifest, event);
        /* An earlier command's call may have failed, and the sandbox have followed the host since. */
        if (entry && event->changed && !entry_seen_before(manifest, entry, event->changed) &&
            event->command_started >= entry->since)
            entry->found_digest = digest_of(event);
    }
    FOR_EACH(entry, manifest)
        if (entry->git_part)
            entry->found_digest = 0;
}

int found_attach_bases(struct manifest *manifest, const struct file_events *file_events) {
    FOR_EACH(event, file_events) {
        struct entry *entry = event->kind == FILE_EVENT_FOUND ? entry_of(manifest, event) : NULL;
        /* A text ends at its first NUL, so a binary file's is too short. */
        if (!entry || entry->found_digest != digest_of(event) || strlen(event->other) != event->size ||
            entry->flags & HAS_BASE || !entry_seen_before(manifest, entry, entry->before.changed))
            continue;
        entry->flags |= HAS_BASE;
        buffer_put_u32(&entry_texts_of(entry)->base, portable_mode(event->mode));
        buffer_add_text(&entry->texts->base, event->other);
        TRY(buffer_status(&entry->texts->base));
    }
    return 0;
}
