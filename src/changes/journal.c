#include "changes/journal.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "scratch/scratch.h"

#define MAGIC "specjail journal"
#define FORMAT_VERSION 1
#define MAX_RECORD (4 * GIB)
#define HEX_FIELD 17 /* sixteen digits and a dash */

static const char *const phase_names[PHASE_COUNT] = {"staging", "applying", "landed", "saved", "spent"};

const char *const journal_kind_names[] = {"commit", "undo", "redo"};
static const char *const kind_suffixes[] = {"", "-undo", "-redo"};

char *journal_name(const char *workspace, const char *id, enum journal_kind kind) {
    return xasprintf("%016" PRIx64 "-%016" PRIx64 "-%s%s", clock_read(CLOCK_REALTIME), hash_text(workspace),
                     id, kind_suffixes[kind]);
}

int64_t journal_name_time(const char *name) {
    return strlen(name) < 2 * HEX_FIELD + ID_LENGTH ? 0 : strtoll(name, NULL, 16);
}

enum journal_kind journal_name_kind(const char *name) {
    return strstr(name, kind_suffixes[JOURNAL_UNDO])   ? JOURNAL_UNDO
           : strstr(name, kind_suffixes[JOURNAL_REDO]) ? JOURNAL_REDO
                                                       : JOURNAL_COMMIT;
}

uint64_t journal_name_workspace(const char *name) {
    return journal_name_time(name) ? strtoull(name + HEX_FIELD, NULL, 16) : 0;
}

bool journal_name_is_for(const char *name, const char *workspace) {
    return journal_name_workspace(name) == hash_text(workspace);
}

struct short_text journal_name_id(const char *name) {
    return short_format("%.*s", ID_LENGTH, journal_name_time(name) ? name + HEX_FIELD + HEX_FIELD : "");
}

struct short_text slot_name(uint32_t index, const char *suffix) {
    return short_format("%u%s", index, suffix);
}

static int decode(struct reader in, struct journal *journal) {
    AUTO_FREE char *magic = read_string(&in);
    if (!magic || !streq(magic, MAGIC))
        return -EBADMSG;
    if (read_u32(&in) != FORMAT_VERSION)
        return -EPROTONOSUPPORT;
    if ((journal->kind = read_u8(&in)) > JOURNAL_REDO)
        return -EBADMSG;
    journal->source = read_string(&in);
    for (unsigned left = read_u8(&in); left; left--) {
        struct stage *stage = LIST_ADD(&journal->stages);
        stage->fd = -1;
        stage->path = read_string(&in);
        stage->in_root = read_u8(&in);
    }
    if (in.left)
        TRY(manifest_decode(&in, &journal->plan));
    FOR_EACH(entry, &journal->plan)
        if (entry->action >= ACTION_SWAP && entry->stage >= journal->stages.count)
            return -EBADMSG;
    return journal->phase != PHASE_STAGING && !journal->plan.count ? -EBADMSG : reader_finish(&in);
}

int journal_read(int section, const char *name, struct journal *journal) {
    AUTO_CLOSE int directory = open_beneath(section, name, O_RDONLY | O_DIRECTORY);
    TRY(directory);
    journal->name = xstrdup(name);
    journal->directory = fd_take(&directory);
    for (int phase = PHASE_COUNT; phase--;) {
        AUTO(buffer_free) struct buffer bytes = {0};
        int result = read_file(journal->directory, phase_names[phase], &bytes, MAX_RECORD);
        journal->phase = phase;
        if (result != -ENOENT)
            return result ?: decode(reader_of(bytes.data, bytes.size), journal);
    }
    return 0;
}

int journal_write(struct journal *journal, enum phase phase) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_put_string(&bytes, MAGIC);
    buffer_put_u32(&bytes, FORMAT_VERSION);
    buffer_put_u8(&bytes, journal->kind);
    buffer_put_string(&bytes, journal->source);
    buffer_put_u8(&bytes, journal->stages.count);
    FOR_EACH(stage, &journal->stages) {
        buffer_put_string(&bytes, stage->path);
        buffer_put_u8(&bytes, stage->in_root);
    }
    if (phase != PHASE_STAGING)
        manifest_encode(&bytes, &journal->plan);
    int result = replace_file(journal->directory, phase_names[phase], &bytes);
    /* Even after a failure it may be in place, and then it counts. */
    if (!result || faccessat(journal->directory, phase_names[phase], F_OK, 0) == 0)
        journal->phase = phase;
    return result;
}

int journal_advance(struct journal *journal, enum phase phase) {
    TRY(sys(
        renameat(journal->directory, phase_names[journal->phase], journal->directory, phase_names[phase])));
    journal->phase = phase;
    return sys(fsync(journal->directory));
}

/* If this fails or is lost the time is too early, which can only cause a conflict too many. */
void journal_stamp(const struct journal *journal, int64_t time) {
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, to_timespec(time)};
    utimensat(journal->directory, phase_names[journal->phase], times, 0);
}

int journal_rewrite(struct journal *journal) {
    int64_t stamped = journal_stamped(journal);
    int result = journal_write(journal, journal->phase);
    journal_stamp(journal, stamped);
    return result;
}

int64_t journal_stamped(const struct journal *journal) {
    struct stat status;
    return fstatat(journal->directory, phase_names[journal->phase], &status, 0) < 0
               ? 0
               : status_time(status.st_mtim);
}

void journal_free(struct journal *journal) {
    if (journal->name)
        fd_close(&journal->directory);
    FOR_EACH(stage, &journal->stages) {
        free(stage->path);
        fd_close(&stage->fd);
    }
    free(journal->stages.items);
    free(journal->name);
    free(journal->source);
    manifest_free(&journal->plan);
    *journal = (struct journal){0};
}
