#include "agents/codex_trust.h"

#include "base/digest.h"

#define DEFAULT_TIMEOUT 600

/* Appends a line up to one of `ends`, without its quotes and the spaces outside them. Returns the rest. */
static const char *read_until(const char *text, const char *ends, struct buffer *out) {
    char quote = 0;
    for (; *text && *text != '\n' && (quote || !strchr(ends, *text)); text++) {
        if (*text == quote)
            quote = 0;
        else if (!quote && strchr("'\"", *text))
            quote = *text;
        else if (quote || !strchr(" \t\r", *text))
            buffer_add(out, quote == '"' && *text == '\\' && text[1] ? ++text : text, 1);
    }
    return text;
}

char *codex_setting(const char *config, const char *table, const char *key) {
    AUTO(buffer_free) struct buffer current = {0};
    AUTO_FREE char *wanted = xasprintf("%s%s%s", table, *table ? "." : "", key);
    for (const char *line = config; wanted && *(line += strspn(line, " \t\r\n"));
         line += strcspn(line, "\n")) {
        AUTO(buffer_free) struct buffer name = {0}, value = {0};
        if (*line == '[') {
            buffer_free(&current);
            line = read_until(line + 1, "]", &current);
            continue;
        }
        buffer_addf(&name, "%s%s", buffer_text(&current), current.size ? "." : "");
        line = read_until(line, "=#", &name);
        if (*line == '=' && streq(buffer_text(&name), wanted)) {
            read_until(line + 1, "#", &value);
            return strdup(buffer_text(&value));
        }
    }
    return NULL;
}

/* Of the handler with its defaults filled in, as sorted and compact JSON. */
static int hash_hook(const json_t *group, size_t index, struct digest *digest, struct error *error) {
    AUTO_JSON json_t *handler = json_pack("{s:b, s:i}", "async", false, "timeout", DEFAULT_TIMEOUT);
    if (json_object_update(handler, json_array_get(json_object_get(group, "hooks"), index)) < 0)
        return out_of_memory(error);
    AUTO_JSON json_t *identity = json_pack("{s:s, s:O*, s:[O]}", "event_name", "pre_tool_use", "matcher",
                                           json_object_get(group, "matcher"), "hooks", handler);
    AUTO_FREE char *text = json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS);
    return text ? digest_bytes(&(struct buffer){.data = text, .size = strlen(text)}, digest, error)
                : out_of_memory(error);
}

int codex_trust_of(const char *config, const char *path, const json_t *group, size_t position, size_t index,
                   struct error *error) {
    struct digest digest;
    AUTO_FREE char *table = xasprintf("hooks.state.%s:pre_tool_use:%zu:%zu", path, position, index);
    if (!table)
        return out_of_memory(error);
    AUTO_FREE char *enabled = codex_setting(config, table, "enabled");
    AUTO_FREE char *trusted = codex_setting(config, table, "trusted_hash");
    if (enabled && streq(enabled, "false"))
        return CODEX_DISABLED;
    if (!trusted)
        return CODEX_UNTRUSTED;
    TRY(hash_hook(group, index, &digest, error));
    return streq(after_prefix(trusted, "sha256:") ?: "", digest.hex) ? CODEX_TRUSTED : CODEX_MODIFIED;
}
