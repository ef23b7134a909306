#include "net/socket_table.h"

#include <ctype.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "base/cursor.h"

#define MAX_ROWS 100000

/* From ADDRESS:PORT. The kernel prints each 32 bits of an address as a number in the machine's order. */
static struct endpoint parse_endpoint(const char *digits) {
    struct endpoint endpoint = {ADDRESS_V4(0, 0, 0, 0), strtoul(strchr(digits, ':') + 1, NULL, 16)};
    for (size_t at = strcspn(digits, ":") == 32 ? 0 : 12; at < sizeof endpoint.address;
         at += 4, digits += 8) {
        uint32_t word = strtoul(short_format("%.8s", digits).text, NULL, 16);
        memcpy(endpoint.address.bytes + at, &word, sizeof word);
    }
    return endpoint;
}

/* Takes `fd` over. The kernel lists the listening sockets first, and takes milliseconds to look for the rest.
 */
static void read_table(int fd, bool only_listeners, struct socket_rows *rows) {
    enum {
        LOCAL = 1,
        REMOTE,
        STATE,
        INODE = 9
    };
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char line[256], *fields[INODE + 1], *rest;
    while (file && rows->count < MAX_ROWS && fgets(line, sizeof line, file)) {
        FOR_TABLE(field, fields)
            *field = strtok_r(field == fields ? line : NULL, " ", &rest);
        if (!fields[INODE] || !strchr(fields[LOCAL], ':') || !strchr(fields[REMOTE], ':'))
            continue;
        if (only_listeners && strtoul(fields[STATE], NULL, 16) != TCP_LISTEN)
            break;
        *LIST_ADD(rows) =
            (struct socket_row){parse_endpoint(fields[LOCAL]), parse_endpoint(fields[REMOTE]).port,
                                .inode = strtoull(fields[INODE], NULL, 10)};
    }
    BEST_EFFORT(file ? fclose(file) : close(fd));
}

void socket_table_read(int proc, const char *table, struct socket_rows *rows) {
    read_table(open_at(proc, table, O_RDONLY), false, rows);
}

void socket_table_listeners(int proc, const char *pid, struct socket_rows *rows) {
    read_table(open_at(proc, short_format("%s/net/tcp", pid).text, O_RDONLY), true, rows);
    read_table(open_at(proc, short_format("%s/net/tcp6", pid).text, O_RDONLY), true, rows);
}

void socket_table_reread_listeners(int table, struct socket_rows *rows) {
    read_table(lseek(table, 0, SEEK_SET) == 0 ? fd_dup(table) : -EBADF, true, rows);
}

static int by_inode(const void *left, const void *right) {
    const struct socket_row *a = left, *b = right;
    return COMPARE(a->inode, b->inode);
}

static bool mark_held_by(int proc, const char *pid, struct socket_rows *rows) {
    AUTO(strings_free) struct strings numbers = {0};
    AUTO_CLOSE int table = open_at(proc, short_format("%s/fd", pid).text, O_PATH | O_DIRECTORY);
    bool holds_any = false;
    directory_list(table, &numbers);
    FOR_EACH(number, &numbers) {
        char target[32] = "";
        const char *inode = readlinkat(table, *number, target, sizeof target - 1) > 0
                                ? after_prefix(target, "socket:[")
                                : NULL;
        struct socket_row key = {.inode = strtoull(inode ?: "", NULL, 10)};
        struct socket_row *row = inode ? bsearch(&key, rows->items, rows->count, sizeof key, by_inode) : NULL;
        if (row)
            holds_any = row->is_held = true;
    }
    return holds_any;
}

bool socket_rows_mark_held(int proc, struct socket_rows *rows) {
    AUTO(strings_free) struct strings pids = {0};
    bool holds_any = false;
    LIST_SORT(rows, by_inode);
    if (rows->count)
        directory_list(proc, &pids);
    FOR_EACH(pid, &pids)
        holds_any |= isdigit(**pid) && mark_held_by(proc, *pid, rows);
    return holds_any;
}
