/* Sizes, times and counts as people write them. A failure's message says what was expected. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A list that ends in NULL. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* "512M", "512MB", "512Mi", "1.5g" or bytes. Every multiple is binary. */
int parse_size(const char *text, uint64_t *bytes, struct error *error);
/* "30s", "500ms", "2m", "1h" or seconds. */
int parse_duration(const char *text, uint64_t *nanoseconds, struct error *error);
/* "1.5", or "500m" for thousandths. */
int parse_cpus(const char *text, uint64_t *millicpus, struct error *error);
int parse_count(const char *text, uint64_t *count, struct error *error);
/* "true", "yes" or "on", or their opposites, in any case. */
int parse_truth(const char *text, bool *truth, struct error *error);

/* Text that the parsers read back. */
struct short_text format_size(uint64_t bytes);
struct short_text format_duration(uint64_t nanoseconds);
struct short_text format_cpus(uint64_t millicpus);
struct short_text format_count(uint64_t count);
