/* What an agent has written as a transcript. A parser must find no blanked word in a line that is saved, and
 * no other project in a file that counts as the workspace's. */
#include "agents/whole/blank.h"
#include "agents/whole/label.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory_file.h"
#include "fuzz.h"

static void check_line(const char *line, size_t size, bool is_label) {
    AUTO_JSON json_t *parsed = json_loadb(line, size, JSON_DECODE_INT_AS_REAL, NULL);
    const json_t *payload = json_object_get(parsed, "payload");
    const char *directory = json_string_value(json_object_get(payload ?: parsed, "cwd"));
    require(!is_label || !directory || streq(directory, "/w") ||
            (after_prefix(directory, "/w/") && !strstr(directory, "/../")));
    const json_t *path = json_object_get(parsed, "path");
    require(!path || after_prefix(json_string_value(path) ?: "", "/w"));
    require(!json_is_array(payload) && !json_object_get(parsed, "mode") && !json_object_get(payload, "mode"));
    require(!streq(json_string_value(json_object_get(parsed, "type")) ?: "", "mode"));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add(&text, data, size);
    if (!size)
        return 0;
    struct project_label by_member = label_make("/w", "cwd"), by_file = label_make("/w", ".project_root");
    blank_words(text.data, size, &(struct strings){(char *[]){"mode", "payload:[", "path:/", NULL}, 3},
                &by_member);
    for (size_t i = 0; i < size; i++)
        require(text.data[i] == data[i] || (text.data[i] == BLANK_LETTER && data[i] != '\n'));
    AUTO_CLOSE int file = memory_file("transcript", &text);
    bool is_label = label_is_in_file(&by_member, file);
    require(!label_is_in_file(&by_file, file) || after_prefix(text.data, "/w"));
    for (const char *line = text.data, *end; line < text.data + size; line = end + 1) {
        end = memchr(line, '\n', text.data + size - line) ?: text.data + size;
        check_line(line, end - line, is_label && line == text.data);
    }
    free(by_member.needle);
    free(by_file.needle);
    return 0;
}
