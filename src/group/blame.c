#include "group/blame.h"

#include <ctype.h>

#include "base/cursor.h"

#define MAX_TABLE (16 * MIB)
#define INODE_COLUMN 9

/* The kernel prints each 32 bits of an address as a number in the machine's order. */
static void spell_local(struct buffer *out, struct endpoint endpoint, bool as_v6) {
    for (size_t at = as_v6 ? 0 : 12; at < sizeof endpoint.address.bytes; at += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, endpoint.address.bytes + at, sizeof word);
        buffer_addf(out, "%08X", word);
    }
    buffer_addf(out, ":%04X", endpoint.port);
}

static void find_sockets(int proc, const struct client_socket *client, bool as_v6, struct strings *sockets) {
    AUTO(buffer_free) struct buffer table = {0};
    AUTO(buffer_free) struct buffer local = {0};
    struct short_text path = short_format("1/net/%s%s", client->is_tcp ? "tcp" : "udp", as_v6 ? "6" : "");
    struct short_text port = short_format(":%04X", client->to_port);
    spell_local(&local, client->from, as_v6);
    char *rest = read_file(proc, path.text, &table, MAX_TABLE) < 0 ? NULL : table.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *columns[INODE_COLUMN + 1] = {0}, *state;
        for (size_t i = 0; i < COUNT(columns); i++)
            columns[i] = strtok_r(i ? NULL : line, " ", &state);
        if (columns[INODE_COLUMN] && streq(columns[1], buffer_text(&local)) && strstr(columns[2], port.text))
            strings_addf(sockets, "socket:[%s]", columns[INODE_COLUMN]);
    }
}

static bool process_holds(int proc, const char *pid, const struct strings *sockets) {
    AUTO(strings_free) struct strings numbers = {0};
    AUTO_CLOSE int table = open_at(proc, short_format("%s/fd", pid).text, O_PATH | O_DIRECTORY);
    directory_list(table, &numbers);
    FOR_EACH(number, &numbers) {
        char target[32] = "";
        if (readlinkat(table, *number, target, sizeof target - 1) > 0 && strings_contain(sockets, target))
            return true;
    }
    return false;
}

bool blame_holds(int proc, const struct client_socket *client) {
    AUTO(strings_free) struct strings sockets = {0};
    AUTO(strings_free) struct strings pids = {0};
    if (proc < 0 || !client->from.port)
        return false;
    if (address_is_v4(client->from.address))
        find_sockets(proc, client, false, &sockets);
    if (!sockets.count)
        find_sockets(proc, client, true, &sockets);
    if (sockets.count)
        directory_list(proc, &pids);
    FOR_EACH(pid, &pids)
        if (isdigit(**pid) && process_holds(proc, *pid, &sockets))
            return true;
    return false;
}
