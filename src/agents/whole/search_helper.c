/* The role "agent-search". It finds the files of plugins and skills that have secrets, and follows no link.
 */
#include "agents/whole/texts.h"
#include "base/cursor.h"
#include "base/fd.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/units.h"

#define MAX_DEPTH 32

struct findings {
    struct strings masked, secret;
};

/* Every start reads these, so data and libraries are left out. */
static bool is_searched(const char *path) {
    const char *extension = strrchr(path_last_name(path), '.');
    return !extension || texts_kind(path, true) != SECRET_FILE_TEMPLATE ||
           word_among(extension,
                      WORDS(".json", ".jsonc", ".toml", ".yml", ".yaml", ".ini", ".cfg", ".conf", ".md",
                            ".txt", ".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pem", ".key"));
}

static void search_file(struct findings *findings, int file, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_LIST struct secret_spans spans = {0};
    enum secret_file kind = texts_kind(path, true);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    bool is_read = status.st_size <= (off_t)SECRET_FILE_MAX && read_all(file, &text, SECRET_FILE_MAX) == 0 &&
                   !is_wide_text(&text) && strlen(buffer_text(&text)) == text.size;
    if (!is_read && kind == SECRET_FILE_TEMPLATE)
        return;
    if (!is_read || secret_spans_find(kind, &text, &spans) < 0)
        strings_add(&findings->masked, path);
    else if (spans.count)
        strings_add(&findings->secret, path);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static void search(struct findings *findings, int directory, const char *above, unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    if (ends_with(above, "/.git"))
        strings_add(&names, "config");
    else if (depth < MAX_DEPTH && !ends_with(above, "/node_modules") && !ends_with(above, "/site-packages"))
        directory_list(directory, &names);
    strings_sort(&names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(above, *name);
        AUTO_CLOSE int inner = open_beneath(directory, *name, O_PATH | O_DIRECTORY);
        enum secret_file named = secret_file_named(*name);
        if (inner >= 0) {
            search(findings, inner, path, depth + 1);
        } else if (named > SECRET_FILE_TEMPLATE && named != SECRET_FILE_SETTINGS) {
            strings_add(&findings->masked, path);
        } else if (is_searched(path)) {
            AUTO_CLOSE int file = open_regular(directory, *name);
            search_file(findings, file, path);
        }
    }
}

int settings_search_main(struct helper_job *job, struct error *error) {
    static struct findings findings;
    static struct strings paths;
    read_strings(&job->input, &paths);
    CHECK(paths.count == job->fds.count ? reader_finish(&job->input) : -EBADMSG, error,
          "cannot read the request");
    for (size_t i = 0; i < paths.count; i++) {
        search_file(&findings, job->fds.items[i], paths.items[i]);
        search(&findings, job->fds.items[i], paths.items[i], 0);
    }
    buffer_put_strings(&job->answer, &findings.masked);
    buffer_put_strings(&job->answer, &findings.secret);
    return 0;
}
