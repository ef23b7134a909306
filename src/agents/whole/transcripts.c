/* The supervisor's side of the role "agent-transcripts". That helper outlives a supervisor that is killed,
 * for as long as it takes to copy out the last lines. */
#include <signal.h>
#include <sys/prctl.h>

#include "agents/whole/profile.h"
#include "agents/whole/state.h"
#include "base/text.h"

#define PATIENCE (300 * SECOND)

void transcript_job_code(struct codec *codec, struct transcript_job *job) {
    code_text(codec, &job->workspace);
    code_strings(codec, &job->hidden);
    CODE(codec, job->started);
    CODE(codec, job->uid);
    CODE(codec, job->gid);
    CODE_EACH(codec, place, &job->places) {
        code_text(codec, &place->path);
        code_text(codec, &place->name);
        code_text(codec, &place->where);
        code_fd(codec, &place->inside);
        code_fd(codec, &place->host);
        CODE(codec, place->is_layer);
        code_strings(codec, &place->without);
    }
}

int transcripts_prepare(struct helper_job *job, struct error *error) {
    return sys(prctl(PR_SET_PDEATHSIG, 0));
}

/* The helper can write only what it is handed, so that must exist. A name with an extension is a file. */
static int open_host(const struct agent_place *place) {
    AUTO_CLOSE int top = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    AUTO_FREE char *above = xstrdup(place->host.path);
    const char *name = path_last_name(place->host.path);
    if (place->host.mode ? S_ISDIR(place->host.mode) : !strchr(name + 1, '.'))
        return open_or_make_path(top, above, NULL);
    path_to_parent(above);
    AUTO_CLOSE int parent = open_or_make_path(top, above, NULL);
    return open_beneath(parent, name, O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK);
}

int transcripts_start(struct agent_state *state, struct error *error) {
    const struct run *run = state->run;
    const struct identity *identity = &run->group.identity;
    bool is_shifted = identity_is_shifted(identity);
    struct transcript_job job = {run->layout.roots.items[0], state->hidden, run->sandbox.launched,
                                 is_shifted ? identity->host_uid : (uid_t)-1,
                                 is_shifted ? identity->host_gid : (gid_t)-1};
    AUTO(fds_close) struct fds hosts = {0};
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    AUTO_FREE struct transcript_place *places = job.places.items =
        xcalloc(state->placed.count + 1, sizeof *places);
    FOR_EACH(placed, &state->placed) {
        const struct agent_place *place = placed->place;
        if (place->kind != PLACE_TRANSCRIPTS)
            continue;
        CHECK(fds_add(&hosts, open_host(place)), error, "cannot write %s", place->host.path);
        places[job.places.count++] = (struct transcript_place){
            place->host.path,      (char *)placed_spot(placed).name, place->clauses.where,
            placed->directory,     hosts.items[hosts.count - 1],     placed->is_layer,
            place->clauses.without};
    }
    if (!job.places.count)
        return 0;
    transcript_job_code(&codec, &job);
    TRY(helper_start(&state->copier,
                     &(struct helper_request){"agent-transcripts", &input, codec.fds.items, codec.fds.count,
                                              PATIENCE, .own_session = true},
                     error));
    /* It sends a byte once the copies are in place. */
    if (fd_wait_readable(state->copier.socket, clock_now() + PATIENCE) == 0 &&
        read(state->copier.socket, &(char){0}, 1) == 1)
        return 0;
    return transcripts_finish(state, error) ?: refuse(error, "cannot copy the agent's transcripts");
}

void transcripts_nudge(struct agent_state *state) {
    if (state->copier.pid)
        send(state->copier.socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

int transcripts_finish(struct agent_state *state, struct error *error) {
    if (!state->copier.pid)
        return 0;
    shutdown(state->copier.socket, SHUT_WR);
    return helper_finish(&state->copier, NULL, NULL, error);
}
