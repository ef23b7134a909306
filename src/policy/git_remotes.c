#include "policy/git_remotes.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/git_layout.h"
#include "policy/git_url.h"
#include "policy/places.h"

#define SECTION "remotes"
#define HEADER "specjail remotes 1\n"
#define MAX_RECORD (16 * MIB)

int git_remotes_parse(const struct buffer *config, struct strings *lines, struct error *error) {
    AUTO(buffer_free) struct buffer answer = {0};
    if (!config->size)
        return 0;
    TRY(helper_call(&(struct helper_request){"git-remotes", config, .timeout = 60 * SECOND}, &answer, error));
    for (char *rest = answer.data; rest && *rest;)
        strings_add(lines, strsep(&rest, "\n"));
    return 0;
}

int git_remotes_read(const char *directory, struct strings *lines, struct error *error) {
    AUTO(buffer_free) struct buffer config = {0};
    AUTO_CLOSE int top = open_canonical(directory, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int fd = top < 0 ? top : open_regular(top, "config");
    return fd < 0 || read_all(fd, &config, GIT_CONFIG_MAX) < 0 ? 0 : git_remotes_parse(&config, lines, error);
}

char *git_remotes_directory(const char *workspace) {
    return git_linked_directory(workspace) ?: path_join(workspace, ".git");
}

int git_remotes_distrust(int state, const char *directory, const struct strings *lines) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_CLOSE int section = open_or_make_directory(state, SECTION, 0700);
    TRY(section);
    AUTO_CLOSE int fd = open_beneath(section, state_file_name(directory).text, O_WRONLY | O_CREAT | O_APPEND);
    TRY(fd);
    /* Each addition starts a line, even after one that a crash has cut short. */
    buffer_add_text(&text, lseek(fd, 0, SEEK_END) ? "\n" : HEADER);
    FOR_EACH(line, lines)
        buffer_addf(&text, "%s\n", *line);
    return buffer_status(&text) ?: write_all(fd, text.data, text.size) ?: sys(fsync(fd)) ?: sys(fsync(section));
}

bool git_remote_is_distrusted(int state, const char *directory, const char *line) {
    AUTO(buffer_free) struct buffer record = {0};
    AUTO_FREE char *name = path_join(SECTION, state_file_name(directory).text);
    AUTO_FREE char *wanted = xasprintf("\n%s\n", line);
    int result = state <= 0 ? -ENOENT : read_file(state, name, &record, MAX_RECORD);
    return result != -ENOENT && (result < 0 || !after_prefix(buffer_text(&record), HEADER) ||
                                 memmem(record.data, record.size, wanted, strlen(wanted)) ||
                                 memmem(record.data, record.size, "\n" GIT_REMOTES_ALL "\n", 3));
}
