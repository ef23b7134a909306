#include "cli/viewer.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/pager.h"

#define TIMEOUT (600 * SECOND)

struct viewer {
    int fd;
    const struct palette *palette; /* NULL unless it is for a terminal */
    struct buffer partial;         /* the start of a line */
    int write_error;
};

static const char *colour_of(const struct palette *palette, const char *line) {
    if (after_prefix(line, "diff --git "))
        return palette->bold;
    return *line == '+' ? palette->green : *line == '-' ? palette->red : *line == '@' ? palette->cyan : "";
}

static int show(struct viewer *viewer, const char *data, size_t size) {
    AUTO(buffer_free) struct buffer shown = {0};
    if (!viewer->palette)
        return write_text(viewer->fd, data, size);
    for (const char *end; (end = memchr(data, '\n', size)); size -= end + 1 - data, data = end + 1) {
        buffer_add(&viewer->partial, data, end - data);
        const char *colour = colour_of(viewer->palette, buffer_text(&viewer->partial));
        buffer_add_text(&shown, colour);
        text_add_escaped(&shown, viewer->partial.data, viewer->partial.size, "\t");
        buffer_addf(&shown, "%s\n", *colour ? viewer->palette->plain : "");
        buffer_truncate(&viewer->partial, 0);
    }
    buffer_add(&viewer->partial, data, size);
    return buffer_status(&viewer->partial) ?: buffer_status(&shown) ?: write_text(viewer->fd, shown.data, shown.size);
}

static int receive(void *context, const char *data, size_t size) {
    struct viewer *viewer = context;
    return viewer->write_error = show(viewer, data, size);
}

int view_patch(int fd, struct changes *changes, const struct patch_scope *scope, struct error *error) {
    struct pager pager = isatty(fd) ? pager_start(fd) : (struct pager){.input = fd};
    struct viewer viewer = {pager.input, isatty(fd) ? palette_for(fd) : NULL};
    int result = patch_write(changes, scope, TIMEOUT, receive, &viewer, error);
    buffer_free(&viewer.partial);
    pager_finish(&pager);
    if (result > 0)
        return refuse(
            error, "the patch lacks the contents of files that are damaged, unreadable or larger than %d MiB",
            (int)(PATCH_MAX_FILE / MIB));
    if (pager.pid && result == -EPIPE)
        return 0;
    CHECK(viewer.write_error, error, "cannot write the patch");
    TRY(result);
    size_t omitted = patch_count_omitted(&changes->manifest, scope);
    if (omitted)
        say("the patch leaves out %zu change%s that git cannot apply: in .git, or to a directory, FIFO or "
            "mode",
            omitted, plural(omitted));
    return 0;
}
