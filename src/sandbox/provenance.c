/* What an archive says of where its files came from, as bytes. */
#include "base/codec.h"
#include "sandbox/archive.h"

static void code_provenance(struct codec *codec, struct provenance *provenance) {
    CODE(codec, provenance->started);
    code_string(codec, &provenance->violation);
    FOR_TABLE(snapshot, provenance->snapshots)
        snapshot_code(codec, snapshot);
    code_buffer(codec, &provenance->file_events);
    baselines_code(codec, &provenance->baselines);
}

void provenance_encode(struct buffer *out, struct provenance *provenance) {
    code_provenance(&(struct codec){.out = out}, provenance);
}

int provenance_decode(struct reader in, struct provenance *provenance) {
    code_provenance(&(struct codec){.in = &in}, provenance);
    /* It may be a helper's answer. */
    FOR_TABLE(snapshot, provenance->snapshots)
        TRY(snapshot_is_sound(snapshot) ? 0 : -EBADMSG);
    return provenance->violation ? reader_finish(&in) : -EBADMSG;
}

void provenance_free(struct provenance *provenance) {
    FOR_TABLE(snapshot, provenance->snapshots)
        snapshot_free(snapshot);
    free(provenance->violation);
    buffer_free(&provenance->file_events);
    baselines_free(&provenance->baselines);
}
