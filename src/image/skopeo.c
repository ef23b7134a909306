#include "image/skopeo.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/memory_file.h"
#include "base/path.h"
#include "base/program.h"
#include "base/spawn.h"
#include "image/layer.h"
#include "image/reference.h"

static int limit_files(const void *context) {
    /* It fails only if the hard limit is lower already. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MAX_IMAGE_BYTES, MAX_IMAGE_BYTES});
    return 0;
}

/* Its last line is `time="…" level=fatal msg="…"`. */
static int report_failure(int errors, int status, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    if (WIFSIGNALED(status))
        return refuse(error, "skopeo died of signal %d", WTERMSIG(status));
    if (memory_file_read(errors, &text, MIB) < 0 || !text.size)
        return refuse(error, "skopeo failed with status %d", WEXITSTATUS(status));
    static const char mark[] = "level=fatal msg=\"";
    const char *fatal = strstr(text.data, mark), *message = fatal ? fatal + strlen(mark) : text.data;
    size_t size = strlen(message);
    while (size && strchr("\"\n", message[size - 1]))
        size--;
    return refuse(error, "skopeo: %.*s", (int)size, message);
}

/* `words` has room for two before the subcommand. */
static int run(char **words, int out, const struct image_draft *draft, const struct image_options *options,
               struct error *error) {
    AUTO_FREE char *program = program_find("skopeo", options->roots ?: &(struct strings){0});
    AUTO_FREE char *temporary = xasprintf("--tmpdir=%s/%s", draft->store->path, draft->name.text);
    AUTO_CLOSE int errors = memory_file("skopeo", &(struct buffer){0});
    if (!program)
        return refuse(error, "skopeo fetches images, and is not installed; install the package skopeo");
    CHECK(errors, error, "cannot make a file in memory");
    words[0] = program;
    words[1] = temporary;
    /* It holds the draft's lock, so that nobody removes that while it is still dying. */
    struct spawn request = {.argv = words,
                            .environment = environ,
                            .out = out,
                            .err = errors,
                            .fds = &draft->fd,
                            .fd_count = 1,
                            .directory = ".",
                            .before_exec = limit_files};
    int status = process_run(&request, 0);
    CHECK(status, error, "cannot run %s", program);
    return status ? report_failure(errors, status, error) : 0;
}

int skopeo_copy(const char *reference, const struct image_draft *draft, const struct image_options *options,
                struct error *error) {
    AUTO_FREE char *target = xasprintf("dir:%s/%s/" SKOPEO_COPY, draft->store->path, draft->name.text);
    char *words[] = {NULL, NULL, "copy", "--remove-signatures", "--", (char *)reference, target, NULL};
    return run(words, options->progress, draft, options, error);
}

int skopeo_find_id(const char *reference, const struct image_draft *draft,
                   const struct image_options *options, struct digest *id, struct error *error) {
    AUTO(buffer_free) struct buffer config = {0};
    AUTO_CLOSE int out = memory_file("config", &config);
    char *words[] = {NULL, NULL, "inspect", "--raw", "--config", "--", (char *)reference, NULL};
    CHECK(out, error, "cannot make a file in memory");
    TRY(run(words, out, draft, options, error));
    CHECK(memory_file_read(out, &config, MAX_DOCUMENT), error, "cannot read the image's configuration");
    return digest_bytes(&config, id, error);
}
