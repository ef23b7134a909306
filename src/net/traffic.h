/* What a sandbox's allowed connections carried, added up by destination and address. */
#pragma once

#include "base/json.h"

/* Past this many, the rest share one row whose destination is "others". */
#define TRAFFIC_MAX 200

struct traffic_row {
    char *destination, *address; /* the address is "" where a proxy resolved the name */
    uint64_t connections, sent, received;
};

struct traffic {
    struct traffic_row *items;
    size_t count;
};

/* Counts a connection, and returns the index of its row. */
int traffic_open(struct traffic *traffic, const char *destination, const char *address);
json_t *traffic_json(const struct traffic *traffic);
void traffic_free(struct traffic *traffic);
