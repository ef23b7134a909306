#include "plan/names.h"

#include "policy/ruling.h"

#define MAX_HOSTS (64 * KIB)
#define BLANKS " \t\r"

static const char plain_hosts[] = "127.0.0.1 localhost\n::1 localhost\n";

/* Loopback, a blocked name's 0.0.0.0, and the multicast lines that distributions ship. */
static bool stays_inside(struct address address) {
    return address_is_loopback(address) || address.bytes[address_is_v4(address) ? 12 : 0] == 0 ||
           address.bytes[0] == 0xff || (address.bytes[0] == 0xfe && address.bytes[1] == 0);
}

/* Leaves out each name that would take a command past our DNS. Returns whether there was one. */
static bool filter_hosts(char *text, const struct network_policy *policy, struct buffer *out) {
    bool dropped = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        struct address address;
        struct hostname name;
        char *rest;
        line[strcspn(line, "#")] = '\0';
        const char *first = strtok_r(line, BLANKS, &rest);
        if (!first || !address_parse(first, &address))
            continue;
        size_t start = out->size;
        for (const char *word; (word = strtok_r(NULL, BLANKS, &rest));) {
            bool is_allowed = hostname_canonical(word, strlen(word), &name) &&
                              !streq(name.text, "localhost") && rules_know_name(policy, name.text);
            if (is_allowed || !stays_inside(address))
                dropped = true;
            else
                buffer_addf(out, "%s %s", out->size == start ? first : "", word);
        }
        buffer_add_text(out, out->size == start ? "" : "\n");
    }
    return dropped;
}

/* A mask covers a link as well as a file. Where there is neither, resolvers ask loopback anyway. */
static int cover(struct view *view, const char *path, const char *text) {
    const struct view_entry *around = view_cover(view, path);
    if (!around || around->kind != VIEW_RO_BIND)
        return 0;
    return view_put(view, VIEW_MASK, path, false, text) ? 0 : -ENOMEM;
}

/* Resolvers take a search domain from the machine's name. The line that stops that makes some ask twice. */
static const char *resolver_settings(const struct host_facts *host) {
    return host->has_domain ? "nameserver 127.0.0.1\nsearch .\n" : "nameserver 127.0.0.1\n";
}

int names_show(struct view *view, const struct view_inputs *inputs) {
    AUTO(buffer_free) struct buffer hosts = {0};
    AUTO(buffer_free) struct buffer kept = {0};
    TRY(cover(view, "/etc/resolv.conf", resolver_settings(inputs->host)));
    /* A long one is a block list, which is not worth its parsing here. */
    if (host_read(inputs->host, "/etc/hosts", &hosts, MAX_HOSTS) < 0)
        return cover(view, "/etc/hosts", plain_hosts);
    if (!filter_hosts(hosts.data, &inputs->policy->network, &kept))
        return 0;
    return buffer_status(&kept) ?: cover(view, "/etc/hosts", buffer_text(&kept));
}
