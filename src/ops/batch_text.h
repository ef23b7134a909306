/* Finding a batch's jobs in its text, and a job's metadata, which jansson could not take or give back as it
 * is: it rounds or refuses large numbers, and refuses half of a surrogate pair. Each text is followed by a
 * NUL. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct job_text {
    char *start;
    size_t size;
    size_t line; /* where it starts */
    size_t item; /* in an array, counted from 1; else 0 */
};

typedef int job_text_taker(void *owner, const struct job_text *job, struct error *error);
/* Hands `take` each element of an array, or else each line or pretty-printed object. */
int batch_text_split(struct buffer *text, job_text_taker *take, void *owner, struct error *error);

/* Appends the value of the object's "metadata", unless it is null, without the space between its tokens. A 0
 * and blanks take its place in the text. What else is wrong with the text is left for jansson to find. */
int batch_text_cut_metadata(char *text, size_t size, struct buffer *metadata, struct error *error);
