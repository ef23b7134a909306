#include "base/file_event.h"

#include "base/clock.h"

void file_event_encode(struct buffer *out, const struct file_event *event) {
    buffer_put_u8(out, event->kind);
    buffer_put_u8(out, event->flags);
    buffer_put_u64(out, event->inode);
    buffer_put_u64(out, event->born);
    buffer_put_u64(out, event->accessed);
    buffer_put_u64(out, event->modified);
    buffer_put_u64(out, event->size);
    buffer_put_u32(out, event->mode);
    buffer_put_u32(out, event->links);
    buffer_put_string(out, event->path ?: "");
    buffer_put_string(out, event->other ?: "");
}

int file_event_decode(struct reader *in, struct file_event *event) {
    event->kind = read_u8(in);
    event->flags = read_u8(in);
    event->inode = read_u64(in);
    event->born = (int64_t)read_u64(in);
    event->accessed = (int64_t)read_u64(in);
    event->modified = (int64_t)read_u64(in);
    event->size = read_u64(in);
    event->mode = read_u32(in);
    event->links = read_u32(in);
    event->path = read_string(in);
    event->other = read_string(in);
    return event->path && event->other && !in->failed && event->kind < FILE_EVENT_KINDS ? 0 : -EBADMSG;
}

void file_event_free(struct file_event *event) {
    free(TAKE(event->path));
    free(TAKE(event->other));
}

struct file_event file_event_of(enum file_event_kind kind, const struct statx *status) {
    return (struct file_event){.kind = kind,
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
