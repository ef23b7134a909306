/* A client's own files in the home, while `specjail agent` runs it. None is part of the transaction. The
 * client writes to overlays and copies, and only plain files are ever taken out of those: a link among its
 * transcripts would lead the bare client's next write anywhere. */
#pragma once

#include "agents/whole/texts.h"
#include "sandbox/run.h"

/* Where the sandbox's version of a transcript or of settings can be read, even after its end. */
struct placed {
    const struct agent_place *place;
    int directory; /* the overlay's upper layer, or else the directory that holds the copy */
    bool is_layer;
    char *stored; /* that directory's path on the host */
};

struct agent_state {
    struct run *run; /* NULL if that was killed. The next four are all that the end needs of it. */
    const struct state *store;
    int scratch;
    json_t *description; /* of the kept run with the held changes */
    char *home;          /* canonical */
    struct {
        struct placed *items;
        size_t count;
    } placed;
    struct strings hidden; /* the host's paths that go neither in nor out */
    int64_t placed_at;     /* as a change time: the end of the copying */
    struct settings_texts texts;
    struct helper copier;
    char held_id[ID_LENGTH + 1]; /* of the kept run with the changed settings; or "" */
    struct strings held;         /* their paths */
};

static inline struct spot placed_spot(const struct placed *placed) {
    return (struct spot){placed->directory, placed->is_layer ? "." : path_last_name(placed->place->path)};
}

static inline bool place_is_text(const struct agent_place *place) {
    return place->kind == PLACE_SETTINGS && !S_ISDIR(place->host.mode);
}

#define TEXTS_TIMEOUT (60 * SECOND)

/* secrets.c */

/* Before the sandbox is opened: reads the files of settings, and takes their secrets out. */
int agent_state_read(struct agent_state *state, struct policy *policy, struct error *error);

/* state.c */

/* One that is absent is empty. */
int settings_read(const char *path, struct buffer *text);
struct settings_text *settings_find(const struct agent_state *state, const char *path);
/* Once its jail stands: puts the copies there. From then on the transcripts are copied out as they grow. */
int agent_state_place(struct agent_state *state, struct error *error);
/* Once its processes have gone. With `holds`, changed settings become a kept run. A failure is a note. */
void agent_state_finish(struct agent_state *state, bool holds, struct strings *notes);
void agent_state_free(struct agent_state *state);

/* transcripts.c, and the role "agent-transcripts" */

int transcripts_start(struct agent_state *state, struct error *error);
/* Has them copied out now, and not at the next look. */
void transcripts_nudge(struct agent_state *state);
int transcripts_finish(struct agent_state *state, struct error *error);

struct transcript_job {
    char *workspace;
    struct strings hidden;
    int64_t started;
    uid_t uid; /* who is to own the copies in the sandbox, unless it is -1 */
    gid_t gid;
    struct {
        struct transcript_place {
            char *path, *name, *where;
            int inside, host; /* `inside` and `name` are a spot. `host` is a file, or a directory. */
            bool is_layer;
            struct strings without; /* for blank_words() */
        } * items;
        size_t count;
    } places;
};
void transcript_job_code(struct codec *codec, struct transcript_job *job);
helper_function transcripts_prepare, transcripts_main;

/* abandoned.c */

/* Writes what the role "agent-abandoned" needs in order to finish in the place of a killed supervisor. */
int agent_state_mark(struct agent_state *state);
helper_function agent_abandoned_main;

/* held.c, and the role "agent-held" */

/* In the scratch directory. The new version of each held path lies below it, under its whole path. */
#define HELD_STAGE "agent-held"

json_t *held_describe(const struct run *run);
/* Stages what has changed in a directory of settings, and adds its paths. */
int held_find(struct agent_state *state, const struct placed *placed, int stage, struct error *error);
helper_function held_find_main;
/* Makes the kept run. `merged` names the files that were staged from the host's version as it is now. */
int held_keep(struct agent_state *state, int stage, const struct strings *merged, struct error *error);
