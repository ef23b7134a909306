#include "net/bpf/maps.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *const ebpf_map_names[EBPF_MAPS] = {"rules", "pairs", "state", "refusals"};

int bpf_call(int command, union bpf_attr *attributes) {
    return sys(syscall(SYS_bpf, command, attributes, sizeof *attributes));
}

static int on_element(int command, int map, const void *key, const void *value) {
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.map_fd = map;
    attributes.key = (uintptr_t)key;
    attributes.value = (uintptr_t)value;
    return bpf_call(command, &attributes);
}

int map_get(int map, const void *key, void *value) {
    return on_element(BPF_MAP_LOOKUP_ELEM, map, key, value);
}

int map_put(int map, const void *key, const void *value) {
    return on_element(BPF_MAP_UPDATE_ELEM, map, key, value);
}

int map_clear(int map) {
    char key[MAX(sizeof(struct ebpf_rule), sizeof(struct ebpf_endpoint) + 1)];
    int result;
    while ((result = on_element(BPF_MAP_GET_NEXT_KEY, map, NULL, key)) == 0)
        TRY(on_element(BPF_MAP_DELETE_ELEM, map, key, NULL));
    return result == -ENOENT ? 0 : result;
}

static int on_path(int command, int map, const char *path) {
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.pathname = (uintptr_t)path;
    attributes.bpf_fd = map;
    return bpf_call(command, &attributes);
}

int map_pin(int map, const char *path) {
    return on_path(BPF_OBJ_PIN, map, path);
}

int map_open_pinned(const char *path) {
    return on_path(BPF_OBJ_GET, 0, path);
}

/* The kernel maps the records twice in a row, so none is cut by the ring's end. */
static size_t readable_size(const struct ring *ring) {
    return ring->page + (size_t)2 * EBPF_RING_SIZE;
}

int ring_open(struct ring *ring, int map) {
    *ring = (struct ring){.page = getpagesize()};
    void *place = mmap(NULL, ring->page, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
    if (place == MAP_FAILED)
        return last_error();
    ring->consumed = place;
    /* Writing this page skips records, which would hide refusals, so no child of fork() inherits it. */
    TRY(sys(madvise(place, ring->page, MADV_DONTFORK)));
    place = mmap(NULL, readable_size(ring), PROT_READ, MAP_SHARED, map, (off_t)ring->page);
    if (place == MAP_FAILED)
        return last_error();
    ring->produced = place;
    *ring->consumed = *ring->produced;
    return sys(madvise(place, readable_size(ring), MADV_DONTFORK));
}

bool ring_take(struct ring *ring, struct ebpf_refusal *refusal) {
    unsigned long at = *ring->consumed;
    if (at == __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE))
        return false;
    const char *record = (const char *)ring->produced + ring->page + at % EBPF_RING_SIZE;
    if (__atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE) & BPF_RINGBUF_BUSY_BIT)
        return false;
    memcpy(refusal, record + BPF_RINGBUF_HDR_SZ, sizeof *refusal);
    __atomic_store_n(ring->consumed, at + roundup(BPF_RINGBUF_HDR_SZ + sizeof *refusal, 8), __ATOMIC_SEQ_CST);
    return true;
}

void ring_close(struct ring *ring) {
    if (ring->consumed)
        munmap(ring->consumed, ring->page);
    if (ring->produced)
        munmap((void *)ring->produced, readable_size(ring));
    *ring = (struct ring){0};
}
