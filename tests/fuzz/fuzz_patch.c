/* The text of Codex's apply_patch. By the linker's --wrap, the files that it names are counted, not judged.
 */
#include "agents/file_access.h"
#include "fuzz.h"

static size_t named;

int fake_open(struct file_access *access, const struct file_call *call,
              struct error *reason) __asm__("__wrap_file_access_open");
int fake_add(struct file_access *access, const char *path, enum write_kind kind,
             const char *text) __asm__("__wrap_file_writes_add");

int fake_open(struct file_access *access, const struct file_call *call, struct error *reason) {
    *access = (struct file_access){call, .reason = reason};
    return 0;
}

int fake_add(struct file_access *access, const char *path, enum write_kind kind, const char *text) {
    require(*path == '/' && kind != WRITE_WHOLE && text);
    named++;
    return 0;
}

static size_t count_headers(const char *patch) {
    static const char *const headers[] = {
        "\n*** Add File: ", "\n*** Delete File: ", "\n*** Update File: ", "\n*** Move to: "};
    size_t count = 0;
    FOR_TABLE(header, headers)
        for (const char *at = patch; (at = strstr(at, *header)); at++)
            count++;
    return count;
}

/* No patch is allowed with a file in it that was not looked at. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO_JSON json_t *arguments = json_pack("{ss%}", "command", size ? data : "", size);
    struct file_call call = {.places = &(struct places){.home = "/home/u"},
                             .client = "codex",
                             .tool = "apply_patch",
                             .arguments = arguments,
                             .directory = "/work"};
    struct error reason;
    named = 0;
    require(file_tools_judge(&call, &reason) < 0 ||
            (named && named >= count_headers(json_get_text(arguments, "command"))));
    return 0;
}
