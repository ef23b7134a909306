#include "backend/microvm/archives.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/library.h"

#define CHUNK (256 * KIB)

// clang-format off
#define FUNCTIONS(F) \
    F(read_new) F(read_support_filter_all) F(read_support_format_raw) F(read_support_format_ar) \
    F(read_support_format_tar) F(read_open_memory) F(read_next_header) F(read_data) F(read_free) \
    F(write_new) F(write_set_format_cpio_newc) F(write_open_fd) F(write_header) F(write_data) F(write_close) \
    F(write_free) F(entry_new) F(entry_free) F(entry_pathname) F(entry_filetype) F(entry_set_pathname) \
    F(entry_set_mode) F(entry_set_size) F(entry_set_nlink) F(error_string)
// clang-format on
#define POINTER(name) __typeof__(archive_##name) *name; // NOLINT(bugprone-macro-parentheses)
#define SYMBOL(name) {"archive_" #name, offsetof(struct library, name)},

struct library {
    FUNCTIONS(POINTER)
};

struct reading {
    struct library call;
    struct archive *archive;
    struct archive_entry *entry;
};

struct archive_member *members_add(struct archive_members *members, const char *name) {
    struct archive_member *member = LIST_ADD(members);
    return member && (member->name = strdup(name)) ? member : NULL;
}

void members_free(struct archive_members *members) {
    FOR_EACH(member, members) {
        free(member->name);
        buffer_free(&member->bytes);
    }
    free(members->items);
}

static int load(struct library *library, struct error *error) {
    static const struct symbol symbols[] = {FUNCTIONS(SYMBOL)};
    return library_load("libarchive.so.13", "unpacks the guest's kernel", symbols, COUNT(symbols), library,
                        error);
}

static int blame(const struct library *call, struct archive *archive, struct error *error) {
    return refuse(error, "%s", call->error_string(archive) ?: "it is damaged");
}

static void reading_free(struct reading *reading) {
    if (reading->archive)
        reading->call.read_free(reading->archive);
}

static int start_reading(struct reading *reading, const char *data, size_t size, bool has_members,
                         struct error *error) {
    const struct library *call = &reading->call;
    TRY(load(&reading->call, error));
    if (!(reading->archive = call->read_new()))
        return out_of_memory(error);
    call->read_support_filter_all(reading->archive);
    if (has_members) {
        call->read_support_format_ar(reading->archive);
        call->read_support_format_tar(reading->archive);
    } else {
        call->read_support_format_raw(reading->archive);
    }
    return call->read_open_memory(reading->archive, data, size) < ARCHIVE_WARN
               ? blame(call, reading->archive, error)
               : 0;
}

/* 1 at a member, and 0 after the last. */
static int advance(struct reading *reading, struct error *error) {
    int status = reading->call.read_next_header(reading->archive, &reading->entry);
    return status < ARCHIVE_WARN ? blame(&reading->call, reading->archive, error) : status != ARCHIVE_EOF;
}

static int read_member(struct reading *reading, struct buffer *out, struct error *error) {
    while (out->size <= UNPACKED_MAX) {
        char *room = buffer_reserve(out, CHUNK);
        if (!room)
            return out_of_memory(error);
        la_ssize_t size = reading->call.read_data(reading->archive, room, CHUNK);
        if (size <= 0)
            return size ? blame(&reading->call, reading->archive, error) : 0;
        buffer_commit(out, size);
    }
    return refuse(error, "it unpacks to more than %d MiB", (int)(UNPACKED_MAX / MIB));
}

int archives_decompress(const char *data, size_t size, struct buffer *out, struct error *error) {
    AUTO(reading_free) struct reading reading = {0};
    TRY(start_reading(&reading, data, size, false, error));
    TRY(advance(&reading, error));
    return read_member(&reading, out, error);
}

bool archives_is_package(const struct buffer *bytes) {
    return after_prefix(buffer_text(bytes), "!<arch>\ndebian-binary");
}

static bool is_payload(const char *path) {
    return after_prefix(path, "data.tar");
}

static int read_members(const struct buffer *bytes, bool (*is_wanted)(const char *path),
                        struct archive_members *members, struct error *error) {
    AUTO(reading_free) struct reading reading = {0};
    int more;
    TRY(start_reading(&reading, bytes->data, bytes->size, true, error));
    while ((more = advance(&reading, error)) > 0) {
        const char *path = reading.call.entry_pathname(reading.entry);
        if (!path || reading.call.entry_filetype(reading.entry) != AE_IFREG || !is_wanted(path))
            continue;
        struct archive_member *member = members_add(members, path);
        TRY(member ? read_member(&reading, &member->bytes, error) : out_of_memory(error));
    }
    return more;
}

int archives_read_package(const struct buffer *package, bool (*is_wanted)(const char *path),
                          struct archive_members *members, struct error *error) {
    AUTO(members_free) struct archive_members payloads = {0};
    TRY(read_members(package, is_payload, &payloads, error));
    return payloads.count ? read_members(&payloads.items->bytes, is_wanted, members, error)
                          : refuse(error, "it is a package without files");
}

static bool write_member(const struct library *call, struct archive *archive,
                         const struct archive_member *member) {
    struct archive_entry *entry = call->entry_new();
    if (!entry)
        return false;
    bool is_directory = member->name[strlen(member->name) - 1] == '/';
    la_ssize_t size = (la_ssize_t)member->bytes.size;
    call->entry_set_pathname(entry, member->name);
    call->entry_set_mode(entry, (is_directory ? AE_IFDIR : AE_IFREG) | 0755);
    call->entry_set_size(entry, size);
    call->entry_set_nlink(entry, 1);
    bool is_written = call->write_header(archive, entry) == ARCHIVE_OK &&
                      (!size || call->write_data(archive, member->bytes.data, size) == size);
    call->entry_free(entry);
    return is_written;
}

int archives_write_cpio(int fd, const struct archive_members *members, struct error *error) {
    struct library call;
    TRY(load(&call, error));
    struct archive *archive = call.write_new();
    if (!archive)
        return out_of_memory(error);
    bool is_good = call.write_set_format_cpio_newc(archive) == ARCHIVE_OK &&
                   call.write_open_fd(archive, fd) == ARCHIVE_OK;
    FOR_EACH(member, members)
        is_good = is_good && write_member(&call, archive, member);
    int result = is_good && call.write_close(archive) == ARCHIVE_OK ? 0 : blame(&call, archive, error);
    call.write_free(archive);
    return result;
}
