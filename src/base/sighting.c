#include "base/sighting.h"

#include "base/clock.h"

void sighting_encode(struct buffer *out, const struct sighting *sighting) {
    buffer_put_u8(out, sighting->kind);
    buffer_put_u8(out, sighting->flags);
    buffer_put_u64(out, sighting->inode);
    buffer_put_u64(out, sighting->born);
    buffer_put_u64(out, sighting->accessed);
    buffer_put_u64(out, sighting->modified);
    buffer_put_u64(out, sighting->size);
    buffer_put_u32(out, sighting->mode);
    buffer_put_u32(out, sighting->links);
    buffer_put_string(out, sighting->path ?: "");
    buffer_put_string(out, sighting->other ?: "");
}

int sighting_decode(struct reader *in, struct sighting *sighting) {
    sighting->kind = read_u8(in);
    sighting->flags = read_u8(in);
    sighting->inode = read_u64(in);
    sighting->born = (int64_t)read_u64(in);
    sighting->accessed = (int64_t)read_u64(in);
    sighting->modified = (int64_t)read_u64(in);
    sighting->size = read_u64(in);
    sighting->mode = read_u32(in);
    sighting->links = read_u32(in);
    sighting->path = read_string(in);
    sighting->other = read_string(in);
    return sighting->path && sighting->other && !in->failed && sighting->kind < SIGHTING_KINDS ? 0 : -EBADMSG;
}

void sighting_free(struct sighting *sighting) {
    free(TAKE(sighting->path));
    free(TAKE(sighting->other));
}

struct sighting sighting_of(enum sighting_kind kind, const struct statx *status) {
    return (struct sighting){.kind = kind,
                             .inode = status->stx_ino,
                             .born = statx_birth(status),
                             .accessed = statx_time(status->stx_atime),
                             .modified = statx_time(status->stx_mtime),
                             .size = status->stx_size,
                             .mode = status->stx_mode,
                             .links = status->stx_nlink};
}

int64_t statx_time(struct statx_timestamp time) {
    return status_time((struct timespec){time.tv_sec, time.tv_nsec});
}

int64_t statx_birth(const struct statx *status) {
    return status->stx_mask & STATX_BTIME ? statx_time(status->stx_btime) : 0;
}
