/* The settings that an agent has changed outlast a supervisor that is killed, as its work does. */
#include "sandbox/abandoned.h"
#include "agents/whole/state.h"

#define NOTE_VERSION 1

/* Only settings, since the transcripts' helper finishes by itself. */
static void code_note(struct codec *codec, struct agent_state *state, char **description) {
    code_text(codec, description);
    code_text(codec, &state->home);
    code_strings(codec, &state->hidden);
    CODE(codec, state->placed_at);
    settings_texts_code(codec, &state->texts);
    CODE_EACH(codec, placed, &state->placed) {
        struct agent_place *place =
            codec->in ? xcalloc(1, sizeof *place) : (struct agent_place *)placed->place;
        placed->place = place;
        CODE(codec, place->kind);
        code_text(codec, &place->path);
        code_text(codec, &place->host.path);
        CODE(codec, place->host.mode);
        code_strings(codec, &place->clauses.without);
        CODE(codec, placed->is_layer);
        code_text(codec, &placed->stored);
    }
}

static bool is_shown(const struct settings_texts *texts, const char *placeholder) {
    FOR_EACH(file, texts)
        if (strstr(buffer_text(&file->shown), placeholder))
            return true;
    return false;
}

int agent_state_mark(struct agent_state *state) {
    AUTO(buffer_free) struct buffer note = {0};
    AUTO_FREE char *description = xcheck(json_dumps(state->description, JSON_COMPACT));
    struct agent_state copy = *state;
    copy.texts.secrets = (__typeof__(copy.texts.secrets)){0};
    /* No more of a secret is written to the disk than a file of settings has. */
    FOR_EACH(secret, &state->texts.secrets) {
        struct settings_secret part = *secret;
        size_t size = strlen(part.value);
        if (size > KEY_TAIL && !is_shown(&state->texts, part.placeholder)) {
            part.value += size - KEY_TAIL;
            part.placeholder += size - KEY_TAIL;
        }
        if (is_shown(&state->texts, part.placeholder))
            *LIST_ADD(&copy.texts.secrets) = part;
    }
    buffer_put_u32(&note, NOTE_VERSION);
    code_note(&(struct codec){&note}, &copy, &description);
    free(copy.texts.secrets.items);
    return buffer_status(&note) ?: write_new_file(state->scratch, ABANDONED_AGENT_NOTE, note.data, note.size);
}

/* It is handed the state directory and the scratch directory, and takes the first one's path. It answers with
 * notes for the user. The process ends right after, so nothing is freed. */
int agent_abandoned_main(struct helper_job *job, struct error *error) {
    static struct state store;
    static struct agent_state state;
    static struct buffer note;
    static struct strings notes;
    static char *description;
    store = (struct state){read_string(&job->input), job->fds.items[0]};
    state = (struct agent_state){.store = &store, .scratch = job->fds.items[1]};
    CHECK(read_file(state.scratch, ABANDONED_AGENT_NOTE, &note, HELPER_MAX_ANSWER), error,
          "cannot read its note");
    struct reader in = reader_of(note.data, note.size);
    if (read_u32(&in) == NOTE_VERSION)
        code_note(&(struct codec){.in = &in}, &state, &description);
    /* One that is cut short is from before the client's start. */
    if (reader_finish(&in) == 0 && (state.description = json_loads(description ?: "", 0, NULL))) {
        /* Where its directory is gone, a file would look as if the agent had removed it. */
        size_t kept = 0;
        FOR_EACH(placed, &state.placed)
            if ((placed->directory = open_canonical(placed->stored, O_PATH | O_DIRECTORY)) >= 0)
                state.placed.items[kept++] = *placed;
        state.placed.count = kept;
        agent_state_finish(&state, true, &notes);
    }
    if (*state.held_id)
        strings_addf(
            &notes,
            "an earlier agent was killed, and its change to %s is held; to decide on it: specjail review %s",
            state.held.items[0], state.held_id);
    buffer_put_strings(&job->answer, &notes);
    return 0;
}
