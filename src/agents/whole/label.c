#include "agents/whole/label.h"

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"

/* A file's first line names its project within this much, and ends within that much. */
#define HEAD (8 * KIB)
#define MAX_FIRST_LINE (4 * MIB)

struct project_label label_make(const char *workspace, const char *where) {
    AUTO_JSON json_t *text = json_text(workspace);
    AUTO_FREE char *quoted = xcheck(json_dumps(text, JSON_ENCODE_ANY));
    return (struct project_label){workspace, where,
                                  xasprintf("\"%s\":%.*s", where, (int)strlen(quoted) - 1, quoted)};
}

bool label_is_in_line(const struct project_label *label, const char *line, size_t size) {
    const char *found = memmem(line, size, label->needle, strlen(label->needle));
    const char *after = found ? found + strlen(label->needle) : NULL;
    return after && after < line + size && (*after == '"' || *after == '/');
}

bool label_covers(const struct project_label *label, const char *path) {
    return path_below(path, label->workspace) && !strstr(path, "/../") && !ends_with(path, "/..");
}

/* Counts the members of the label's key that name the workspace. Negative if one names anything else. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by jansson's limit on depth
static int count_claims(const struct project_label *label, json_t *object) {
    const char *name;
    json_t *value;
    int count = 0;
    json_object_foreach(object, name, value) {
        int inner = !streq(name, label->where)                            ? count_claims(label, value)
                    : label_covers(label, json_string_value(value) ?: "") ? 1
                                                                          : -EPERM;
        TRY(inner);
        count += inner;
    }
    return count;
}

/* The line is parsed as the client will parse it, since a decoy could stand before the true member. */
bool label_is_in_file(const struct project_label *label, int file) {
    static char line[MAX_FIRST_LINE + 1];
    ssize_t size = pread(file, line, HEAD, 0);
    if (size <= 0)
        return false;
    line[size] = '\0';
    if (*label->where == '.') {
        line[size - (line[size - 1] == '\n')] = '\0';
        return size < (ssize_t)HEAD && label_covers(label, line);
    }
    if (!label_is_in_line(label, line, size))
        return false;
    const char *end;
    for (ssize_t more = 1; !(end = memchr(line, '\n', size)) && more > 0; size += MAX(more, 0))
        more = pread(file, line + size, MIN((size_t)size, MAX_FIRST_LINE - size), size);
    AUTO_JSON json_t *first =
        json_loadb(line, end ? end - line : size, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
    return count_claims(label, first) > 0;
}
