/* One reader of libarchive decompresses the file, and feeds another, which parses the tar archive. So the
 * bytes can be hashed both before and after the first. */
#include "image/layer.h"

#include "base/fd.h"
#include "base/libarchive.h"

#define CHUNK (128 * KIB)
#define TAR_BLOCK 512

struct layer_reader {
    int file;
    char *chunk;
    struct archive *stream, *tar;
    struct hasher file_hash, tar_hash;
    bool is_compressed, has_ended;
    uint64_t tar_size, *bytes;
    int64_t entry_size;
    int failure; /* of a callback, which has then set `error` */
    struct error *error;
};

static const char padding[TAR_BLOCK];

int layer_load_libraries(struct error *error) {
    digest_speed_up();
    return hasher_begin(&(struct hasher){0}, error) ?: libarchive_load("unpacks images", error);
}

static void reader_free(struct layer_reader *reader) {
    libarchive.read_free(reader->tar);
    libarchive.read_free(reader->stream);
    free(reader->chunk);
    fd_close(&reader->file);
}

static int blame(struct layer_reader *reader, struct archive *archive) {
    if (!reader->failure)
        reader->failure = refuse(reader->error, "it is damaged: %s",
                                 libarchive.error_string(archive) ?: "it ends too soon");
    return reader->failure;
}

static int check_room(struct layer_reader *reader, uint64_t size) {
    if (size > MAX_IMAGE_BYTES - *reader->bytes)
        reader->failure =
            refuse(reader->error, "an image may unpack to at most %d GiB", (int)(MAX_IMAGE_BYTES / GIB));
    return reader->failure;
}

static int count(struct layer_reader *reader, uint64_t size) {
    TRY(check_room(reader, size));
    *reader->bytes += size;
    return 0;
}

static la_ssize_t read_file_chunk(struct archive *archive, void *context, const void **data) {
    struct layer_reader *reader = context;
    ssize_t size = read_full(reader->file, reader->chunk, CHUNK);
    if (size < 0)
        return reader->failure = fail(reader->error, (int)size, "cannot read it");
    hasher_add(&reader->file_hash, reader->chunk, size);
    *data = reader->chunk;
    return size;
}

static la_ssize_t read_tar_chunk(struct archive *archive, void *context, const void **data) {
    struct layer_reader *reader = context;
    la_int64_t offset;
    size_t size = 0;
    if (reader->has_ended)
        return 0;
    int status = libarchive.read_data_block(reader->stream, data, &size, &offset);
    if (status == ARCHIVE_EOF) {
        /* Some tools leave out the padding of the last file, which Go's reader allows. */
        reader->has_ended = true;
        *data = padding;
        return (la_ssize_t)(-reader->tar_size % TAR_BLOCK);
    }
    TRY(status == ARCHIVE_OK ? count(reader, size) : blame(reader, reader->stream));
    if (reader->is_compressed)
        hasher_add(&reader->tar_hash, *data, size);
    reader->tar_size += size;
    return (la_ssize_t)size;
}

int layer_copy_contents(struct layer_reader *reader, int file) {
    uint64_t written = 0, size = reader->entry_size;
    la_int64_t offset, end = 0;
    const void *data;
    size_t length;
    TRY(check_room(reader, size));
    for (int status;
         (status = libarchive.read_data_block(reader->tar, &data, &length, &offset)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK || (length && data == padding) || offset < end ||
            offset + (uint64_t)length > size)
            return blame(reader, reader->tar);
        CHECK(offset == end || lseek(file, offset, SEEK_SET) >= 0 ? write_all(file, data, length)
                                                                  : last_error(),
              reader->error, "cannot write it");
        end = offset + (la_int64_t)length;
        written += length;
    }
    /* The disk can work on it meanwhile, and leaves less for the final syncfs(). */
    if (written >= CHUNK)
        sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (written == size)
        return 0;
    /* Holes count, since a sandbox's first write to the file may fill them. */
    TRY(count(reader, size - written));
    CHECK(sys(ftruncate(file, (off_t)size)), reader->error, "cannot write it");
    return 0;
}

static int open_archives(struct layer_reader *reader) {
    struct archive_entry *entry;
    libarchive.read_support_filter_gzip(reader->stream);
    libarchive.read_support_filter_zstd(reader->stream);
    libarchive.read_support_format_raw(reader->stream);
    libarchive.read_support_format_empty(reader->stream);
    libarchive.read_support_format_tar(reader->tar);
    libarchive.read_support_format_empty(reader->tar);
    if (libarchive.read_open(reader->stream, reader, NULL, read_file_chunk, NULL) != ARCHIVE_OK)
        return blame(reader, reader->stream);
    /* The file itself counts as a filter. Layers of compression would multiply the work, unseen by count().
     */
    if (libarchive.filter_count(reader->stream) > 2)
        return refuse(reader->error, "it is compressed more than once");
    reader->is_compressed = libarchive.filter_count(reader->stream) == 2;
    int status = libarchive.read_next_header(reader->stream, &entry);
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF)
        return blame(reader, reader->stream);
    reader->has_ended = status == ARCHIVE_EOF;
    status = libarchive.read_open(reader->tar, reader, NULL, read_tar_chunk, NULL);
    return status == ARCHIVE_OK ? 0 : blame(reader, reader->tar);
}

static int read_entries(struct layer_reader *reader, layer_visitor *visit, void *context) {
    struct archive_entry *header;
    const void *rest;
    TRY(open_archives(reader));
    for (int status; (status = libarchive.read_next_header(reader->tar, &header)) != ARCHIVE_EOF;) {
        /* In the C locale it warns of a name that is not ASCII, and gives its bytes as they are. */
        if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !libarchive.entry_pathname(header))
            return blame(reader, reader->tar);
        struct layer_entry entry = {libarchive.entry_pathname(header),
                                    libarchive.entry_hardlink(header),
                                    libarchive.entry_symlink(header),
                                    libarchive.entry_mode(header),
                                    {libarchive.entry_mtime(header), libarchive.entry_mtime_nsec(header)}};
        reader->entry_size = libarchive.entry_size(header);
        TRY(visit(context, reader, &entry, reader->error));
    }
    while (read_tar_chunk(NULL, reader, &rest) > 0)
        continue;
    return reader->failure;
}

int layer_read(int directory, const struct layer *layer, uint64_t *bytes, layer_visitor *visit, void *context,
               struct error *error) {
    AUTO(reader_free)
    struct layer_reader reader = {.file = blob_open(directory, layer->file, error),
                                  .chunk = xcalloc(1, CHUNK),
                                  .stream = xcheck(libarchive.read_new()),
                                  .tar = xcheck(libarchive.read_new()),
                                  .bytes = bytes,
                                  .error = error};
    struct stat status;
    const void *rest;
    TRY(reader.file);
    CHECK(sys(fstat(reader.file, &status)), error, "cannot look at %s", layer->file);
    TRY(check_room(&reader, status.st_size));
    TRY(hasher_begin(&reader.file_hash, error) ?: hasher_begin(&reader.tar_hash, error));
    int result = read_entries(&reader, visit, context);
    /* Also after a failure, which a wrong digest explains best. */
    while (read_file_chunk(NULL, &reader, &rest) > 0)
        continue;
    struct digest digest = hasher_end(&reader.file_hash);
    if (!streq(digest.hex, layer->digest))
        return refuse(error, "%s does not match its digest", layer->file);
    TRY(result ?: reader.failure);
    if (reader.is_compressed)
        digest = hasher_end(&reader.tar_hash);
    if (!streq(digest.hex, layer->diff_id))
        return refuse(error, "its contents do not match the diff_id in the image's configuration");
    return 0;
}
