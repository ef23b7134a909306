/* Using the maps of programs that are loaded already. None of this needs a privilege, or libbpf. */
#pragma once

#include "net/bpf/layout.h"
#include "policy/network.h"

enum ebpf_map {
    MAP_RULES,
    MAP_PAIRS,
    MAP_STATE,
    MAP_REFUSALS,
    EBPF_MAPS
};

/* In hooks.bpf.c, and where they are pinned. */
extern const char *const ebpf_map_names[EBPF_MAPS];

union bpf_attr;
int bpf_call(int command, union bpf_attr *attributes);

int map_get(int map, const void *key, void *value);
int map_put(int map, const void *key, const void *value);
/* For the rules and the pairs. */
int map_clear(int map);
int map_pin(int map, const char *path);
int map_open_pinned(const char *path);
/* The trie must be empty. -ENOSPC past EBPF_MAX_RULES. */
int rules_install(int trie, const struct network_policy *policy);

struct ring {
    unsigned long *consumed;
    const unsigned long *produced; /* the records follow, a page on */
    size_t page;
};

/* Starts after whatever the ring holds already. ring_close() is due whatever the result. */
int ring_open(struct ring *ring, int map);
/* False if there is none. */
bool ring_take(struct ring *ring, struct ebpf_refusal *refusal);
void ring_close(struct ring *ring);

static inline struct ebpf_address address_for_kernel(struct address address) {
    struct ebpf_address result;
    memcpy(&result, &address, sizeof result);
    return result;
}

static inline struct endpoint endpoint_from_kernel(struct ebpf_endpoint endpoint) {
    struct endpoint result = {.port = endpoint.port};
    memcpy(&result.address, &endpoint.address, sizeof result.address);
    return result;
}
