#include "changes/git_index.h"

#include "base/path.h"
#include "base/text.h"
#include "changes/inspector.h"

#define MAX_INDEX (256 * MIB)
#define TIMEOUT (60 * SECOND)
#define STAT_BEFORE_MODE 24
#define STAT_AFTER_MODE 12
#define EXTENDED_FLAG 0x40
#define NAME_LENGTH_MASK 0xfff

static uint64_t hash_next(uint64_t hash, struct reader *in, size_t size) {
    const char *bytes = read_bytes(in, size);
    return bytes ? hash_bytes(hash, bytes, size) : hash;
}

static uint64_t hash_entry(uint64_t hash, struct reader *in, uint32_t version, size_t id_size) {
    size_t start = in->left;
    read_bytes(in, STAT_BEFORE_MODE);
    hash = hash_next(hash, in, sizeof(uint32_t));
    read_bytes(in, STAT_AFTER_MODE);
    hash = hash_next(hash, in, id_size);
    const char *flags = read_bytes(in, 2);
    if (!flags)
        return 0;
    hash = hash_next(hash_bytes(hash, flags, 2), in, flags[0] & EXTENDED_FLAG ? 2 : 0);
    /* Version 4 gives a name as a count of bytes to drop from the one before, and what follows. */
    for (bool more = version == 4; more && in->left && !in->failed; hash = hash_next(hash, in, 1))
        more = *in->data & 0x80;
    size_t length = strnlen(in->data, in->left),
           stated = ((uint8_t)flags[0] << 8 | (uint8_t)flags[1]) & NAME_LENGTH_MASK;
    hash = hash_next(hash, in, length + 1);
    if (version < 4) {
        in->failed |= MIN(length, NAME_LENGTH_MASK) != stated;
        read_bytes(in, (in->left - start) % 8);
    }
    return hash;
}

static uint64_t digest(struct reader in, size_t id_size) {
    const char *signature = read_bytes(&in, 4);
    uint32_t version = read_big_endian(&in, 4);
    uint64_t hash = HASH_START;
    if (!signature || memcmp(signature, "DIRC", 4) != 0 || version < 2 || version > 4)
        return 0;
    for (uint32_t left = read_big_endian(&in, 4); left && !in.failed; left--)
        hash = hash_entry(hash, &in, version, id_size);
    /* Extensions with a capital letter are caches. Any other changes what the entries mean. */
    while (in.left > id_size && !in.failed) {
        const char *name = read_bytes(&in, 4);
        in.failed |= !name || *name < 'A' || *name > 'Z';
        read_bytes(&in, read_big_endian(&in, 4));
    }
    return in.failed || in.left != id_size ? 0 : hash;
}

uint64_t git_index_parse(const char *data, size_t size) {
    /* The file does not say whether its repository uses SHA-1 or SHA-256. */
    return digest(reader_of(data, size), 20) ?: digest(reader_of(data, size), 32);
}

int git_index_main(struct helper_job *job, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_CLOSE int fd = fds_shift(&job->fds);
    TRY(sys(lseek(fd, 0, SEEK_SET)) ?: read_all(fd, &bytes, MAX_INDEX));
    buffer_put_u64(&job->answer, git_index_parse(bytes.data, bytes.size));
    return 0;
}

uint64_t git_index_digest(int fd) {
    AUTO(buffer_free) struct buffer answer = {0};
    struct error ignored;
    if (fd < 0 ||
        helper_call(&(struct helper_request){"git-index", NULL, &fd, 1, TIMEOUT}, &answer, &ignored) < 0)
        return 0;
    struct reader in = reader_of(answer.data, answer.size);
    return read_u64(&in);
}

bool git_index_is(const struct manifest *manifest, uint32_t index) {
    if (!streq(manifest->items[index].name, "index"))
        return false;
    for (uint32_t at = index; (at = manifest->items[at].parent) != NO_ENTRY;)
        if (streq(path_last_name(manifest->items[at].name), ".git"))
            return true;
    return false;
}

uint32_t git_index_find(const struct manifest *manifest) {
    uint32_t git = manifest_child(manifest, 0, ".git");
    return git == NO_ENTRY ? NO_ENTRY : manifest_child(manifest, git, "index");
}
