/* An exec's output goes straight to the client, which therefore completes the report. */
#pragma once

#include "base/capture.h"
#include "base/json.h"

struct transcript {
    struct capture streams[2];
};

/* `stream` is 1 or 2. It keeps as much of each as the report of a run does, unless it has a limit. */
void transcript_add(struct transcript *transcript, int stream, const char *data, size_t size);
/* Sets "stdout" and "stderr", and says so if they are cut. */
int transcript_fill(const struct transcript *transcript, json_t *report);
void transcript_free(struct transcript *transcript);
