#include "agents/whole/projects.h"

#include <ctype.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"

#define LONGEST 200
#define UUID_LENGTH 36
/* The search moves on by half of this, which has room for any path. */
#define WINDOW (64 * KIB)

void project_add_name(struct buffer *out, const char *path) {
    size_t start = out->size;
    uint32_t hash = 0, point = 0;
    for (size_t size; *path; path += size ?: 1) {
        size = utf8_decode(path, strlen(path), &point);
        bool is_pair = size && point > 0xffff;
        hash = !is_pair ? 31 * hash + point
                        : 31 * (31 * hash + 0xd7c0 + (point >> 10)) + 0xdc00 + (point & 0x3ff);
        buffer_addf(out, is_pair ? "%c-" : "%c", size == 1 && isalnum((unsigned char)*path) ? *path : '-');
    }
    if (out->size - start <= LONGEST)
        return;
    char digits[16] = "", *first = digits + sizeof digits - 1;
    for (int64_t rest = llabs((int32_t)hash); rest || !*first; rest /= 36)
        *--first = "0123456789abcdefghijklmnopqrstuvwxyz"[rest % 36];
    buffer_truncate(out, start + LONGEST);
    buffer_addf(out, "-%s", first);
}

bool project_has_name(const char *path, const char *name) {
    AUTO(buffer_free) struct buffer own = {0};
    project_add_name(&own, path);
    return streq(buffer_text(&own), name);
}

bool project_may_be_within(const char *workspace, const char *name) {
    AUTO(buffer_free) struct buffer own = {0};
    project_add_name(&own, workspace);
    size_t size = MIN(own.size, LONGEST);
    return size && strncmp(name, own.data, size) == 0 && (!name[size] || name[size] == '-');
}

/* The member follows the first message, which may hold images. Within a text its quotes would be escaped. */
static char *first_value(int file, const char *where) {
    static char window[WINDOW];
    AUTO_FREE char *needle = xasprintf("\"%.*s\":", (int)strcspn(where + 1, "}"), where + 1);
    ssize_t size;
    for (off_t offset = 0; (size = pread(file, window, WINDOW, offset)) > 0; offset += WINDOW / 2) {
        const char *found = memmem(window, size, needle, strlen(needle));
        if (!found || found >= window + WINDOW / 2)
            continue;
        found += strlen(needle);
        AUTO_JSON json_t *value =
            json_loadb(found, window + size - found, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
        return json_is_string(value) ? xstrdup(json_string_value(value)) : NULL;
    }
    return NULL;
}

/* Only an ID stands for more than itself, or a memory.jsonl would claim the project's memory. */
char *project_of_conversation(int directory, const char *name, const char *where) {
    bool has_id = strspn(name, "0123456789abcdefABCDEF-") == UUID_LENGTH;
    AUTO_FREE char *transcript = has_id ? xasprintf("%.*s.jsonl", UUID_LENGTH, name) : xstrdup(name);
    AUTO_CLOSE int file = ends_with(transcript, ".jsonl") ? open_regular(directory, transcript) : -ENOENT;
    return file < 0 ? NULL : first_value(file, where);
}
