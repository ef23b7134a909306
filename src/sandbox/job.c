#include "sandbox/job.h"

#include "base/memory_file.h"
#include "policy/environment.h"
#include "policy/tables.h"

#define MAX_SETUP (64 * MIB)

void job_setup_code(struct codec *codec, struct job_setup *job) {
    code_strings(codec, &job->environment);
    code_string(codec, &job->directory);
    CODE_EACH(codec, file, &job->files) {
        code_text(codec, &file->path);
        code_buffer(codec, &file->contents);
        CODE(codec, file->mode);
    }
    code_strings(codec, &job->globs);
    code_string(codec, &job->collect_path);
    CODE(codec, job->collect_fd);
}

void job_setup_free(struct job_setup *job) {
    strings_free(&job->environment);
    free(job->directory);
    FOR_EACH(file, &job->files) {
        free(file->path);
        buffer_free(&file->contents);
    }
    free(job->files.items);
    strings_free(&job->globs);
    free(job->collect_path);
    json_decref(job->collected);
    if (job->shares_cache) {
        fd_close(&job->cache);
        fd_close(&job->copies);
    }
    *job = (struct job_setup){0};
}

/* The credential proxy reads the host's files that these name, outside the sandbox. */
static int check_certificate_variables(const struct job_setup *job, struct error *error) {
    for (const struct path_setting *variable = path_variables; variable->key; variable++)
        if (variable->kind != NAMED_TEMPLATE && environment_get(job->environment.items, variable->key))
            return refuse(error, "'env': the credential proxy reads %s too, so only --env can set it",
                          variable->key);
    return 0;
}

int job_load(struct job_setup *job, int fd, struct policy *policy, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_CLOSE int file = fd;
    CHECK(memory_file_read(file, &bytes, MAX_SETUP), error, "cannot read the job");
    struct reader in = reader_of(bytes.data, bytes.size);
    job_setup_code(&(struct codec){.in = &in}, job);
    CHECK(reader_finish(&in)
              ?: job->globs.count ? sys(fcntl(job->collect_fd, F_SETFD, FD_CLOEXEC))
                                  : 0,
          error, "cannot read the job");
    TRY(policy->network.credentials.count ? check_certificate_variables(job, error) : 0);
    FOR_EACH(setting, &job->environment)
        strings_add(&policy->environment, *setting);
    return 0;
}

/* The command goes there inside the sandbox. The host's name of the place only tells where to search for a
 * project's secrets, as if the run had been started there. */
int job_choose_directory(struct run *run, struct error *error) {
    struct layout *layout = &run->layout;
    const char *given = run->request.job->directory, *workspace = layout->roots.items[0];
    const char *top = layout->workspace_at ?: workspace;
    AUTO(resolved_free) struct resolved spelled = {0}, real = {0};
    if (!given)
        return 0;
    AUTO_FREE char *path = *given == '/' ? xstrdup(given) : path_join(top, given);
    CHECK(path_resolve_in(path, read_no_link, NULL, &spelled), error, "'cwd': %s", given);
    const char *below = path_below(spelled.path, top);
    AUTO_FREE char *on_host = below ? path_join(workspace, below) : NULL;
    if (on_host && path_resolve(on_host, &real) == 0 && path_below(real.path, workspace)) {
        free(layout->directory);
        layout->directory = TAKE(real.path);
    }
    free(layout->start);
    layout->start = TAKE(spelled.path);
    return 0;
}

void job_list_hidden(const struct sandbox *sandbox, struct strings *hidden) {
    const char *workspace = sandbox->roots.items[0].path,
               *top = sandbox->in.layout->workspace_at ?: workspace;
    FOR_EACH(path, &sandbox->view.masked)
        if (*(path_below(*path, workspace) ?: ""))
            strings_add(hidden, path_below(*path, workspace));
    FOR_EACH(entry, &sandbox->view)
        if (entry->kind != VIEW_PINNED && *(path_below(entry->path, workspace) ?: ""))
            strings_add(hidden, path_below(entry->path, workspace));
    FOR_EACH(move, &sandbox->view.moves)
        if (*(path_below(move->inside, top) ?: ""))
            strings_add(hidden, path_below(move->inside, top));
}

int job_open_workspace(const struct run *run) {
    const struct root *root = run->sandbox.roots.items;
    return root->mode == WORKSPACE_OVERLAY
               ? fd_dup(root->overlay)
               : open_beneath(run->group.scratch.fd, root_layer_name(0).text, O_PATH | O_DIRECTORY);
}
