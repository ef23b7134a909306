#include "backend/microvm/archives.h"

#include "base/libarchive.h"

#define CHUNK (256 * KIB)

struct reading {
    struct archive *archive;
    struct archive_entry *entry;
};

struct buffer *members_add(struct archive_members *members, const char *name) {
    struct archive_member *member = LIST_ADD(members);
    member->name = xstrdup(name);
    return &member->bytes;
}

void members_free(struct archive_members *members) {
    FOR_EACH(member, members) {
        free(member->name);
        buffer_free(&member->bytes);
    }
    free(members->items);
}

static int load(struct error *error) {
    return libarchive_load("unpacks the guest's kernel", error);
}

static int blame(struct archive *archive, struct error *error) {
    return refuse(error, "%s", libarchive.error_string(archive) ?: "it is damaged");
}

static void reading_free(struct reading *reading) {
    if (reading->archive)
        libarchive.read_free(reading->archive);
}

static int start_reading(struct reading *reading, const char *data, size_t size, bool has_members,
                         struct error *error) {
    TRY(load(error));
    reading->archive = xcheck(libarchive.read_new());
    libarchive.read_support_filter_all(reading->archive);
    if (has_members) {
        libarchive.read_support_format_ar(reading->archive);
        libarchive.read_support_format_tar(reading->archive);
    } else {
        libarchive.read_support_format_raw(reading->archive);
    }
    return libarchive.read_open_memory(reading->archive, data, size) < ARCHIVE_WARN
               ? blame(reading->archive, error)
               : 0;
}

/* 1 at a member, and 0 after the last. */
static int advance(struct reading *reading, struct error *error) {
    int status = libarchive.read_next_header(reading->archive, &reading->entry);
    return status < ARCHIVE_WARN ? blame(reading->archive, error) : status != ARCHIVE_EOF;
}

static int read_member(struct reading *reading, struct buffer *out, struct error *error) {
    while (out->size <= UNPACKED_MAX) {
        char *room = buffer_reserve(out, CHUNK);
        if (!room)
            return out_of_memory(error);
        la_ssize_t size = libarchive.read_data(reading->archive, room, CHUNK);
        if (size <= 0)
            return size ? blame(reading->archive, error) : 0;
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
        const char *path = libarchive.entry_pathname(reading.entry);
        if (path && libarchive.entry_filetype(reading.entry) == AE_IFREG && is_wanted(path))
            TRY(read_member(&reading, members_add(members, path), error));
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

static bool write_member(struct archive *archive, const struct archive_member *member) {
    struct archive_entry *entry = xcheck(libarchive.entry_new());
    bool is_directory = member->name[strlen(member->name) - 1] == '/';
    la_ssize_t size = (la_ssize_t)member->bytes.size;
    libarchive.entry_set_pathname(entry, member->name);
    libarchive.entry_set_mode(entry, (is_directory ? AE_IFDIR : AE_IFREG) | 0755);
    libarchive.entry_set_size(entry, size);
    libarchive.entry_set_nlink(entry, 1);
    bool is_written = libarchive.write_header(archive, entry) == ARCHIVE_OK &&
                      (!size || libarchive.write_data(archive, member->bytes.data, size) == size);
    libarchive.entry_free(entry);
    return is_written;
}

int archives_write_cpio(int fd, const struct archive_members *members, struct error *error) {
    TRY(load(error));
    struct archive *archive = xcheck(libarchive.write_new());
    bool is_good = libarchive.write_set_format_cpio_newc(archive) == ARCHIVE_OK &&
                   libarchive.write_open_fd(archive, fd) == ARCHIVE_OK;
    FOR_EACH(member, members)
        is_good = is_good && write_member(archive, member);
    int result = is_good && libarchive.write_close(archive) == ARCHIVE_OK ? 0 : blame(archive, error);
    libarchive.write_free(archive);
    return result;
}
