#include "api/transcript.h"

void transcript_add(struct transcript *transcript, int stream, const char *data, size_t size) {
    struct capture *capture = &transcript->streams[stream - 1];
    capture->limit = capture->limit ?: MIB;
    capture_add(capture, data, size);
}

static int fill_one(const struct capture *capture, const char *key, json_t *report) {
    AUTO(buffer_free) struct buffer text = {0};
    capture_write(capture, &text);
    TRY(buffer_status(&text) ?: json_set_bytes(report, key, buffer_text(&text), text.size));
    if (!capture_is_cut(capture))
        return 0;
    TRY(json_set(report, "truncated", json_true()));
    return json_append(json_object_get(report, "truncated_fields"), json_string(key));
}

int transcript_fill(const struct transcript *transcript, json_t *report) {
    return fill_one(&transcript->streams[0], "stdout", report)
               ?: fill_one(&transcript->streams[1], "stderr", report);
}

void transcript_free(struct transcript *transcript) {
    FOR_TABLE(capture, transcript->streams)
        capture_free(capture);
    *transcript = (struct transcript){0};
}
