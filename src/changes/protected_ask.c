/* The inspector's side of changes/protected_host.h. */
#include "base/fd.h"
#include "changes/protected_host.h"

int host_ask(int socket, enum host_question kind, const char *path, struct buffer *answer) {
    struct host_query question = {kind};
    struct host_reply reply;
    if (strlen(path) >= sizeof question.path)
        return -ENAMETOOLONG;
    memcpy(question.path, path, strlen(path));
    TRY(write_all(socket, &question, sizeof question));
    if (kind == ASK_NOTHING_MORE)
        return 0;
    if (read_full(socket, &reply, sizeof reply) != sizeof reply)
        return -EPIPE;
    char *room = buffer_reserve(answer, reply.size);
    if (!room || read_full(socket, room, reply.size) != (ssize_t)reply.size)
        return room ? -EPIPE : -ENOMEM;
    buffer_commit(answer, reply.size);
    return reply.result;
}
