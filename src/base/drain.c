#include "base/drain.h"

#include "base/fd.h"

/* The pause between two reads. The supervisor's processor time does not count against the sandbox's limits.
 */
#define PAUSE (2 * MILLISECOND)

struct drain {
    struct drains *set;
    struct drain *next;
    struct loop *loop;
    struct watch watch;
};

static void destroy(struct drain **place) {
    struct drain *drain = *place;
    *place = drain->next;
    drain->set->count--;
    loop_remove(drain->loop, &drain->watch);
    fd_close(&drain->watch.fd);
    free(drain);
}

static void ready(void *owner) {
    struct drain *drain = owner, **place = &drain->set->first;
    char chunk[64 * KIB];
    int size = sys(read(drain->watch.fd, chunk, sizeof chunk));
    drain->watch.events = size > 0 ? 0 : POLLIN;
    drain->watch.deadline = size > 0 ? clock_now() + PAUSE : 0;
    if (size > 0 || size == -EAGAIN)
        return;
    while (*place != drain)
        place = &(*place)->next;
    destroy(place);
}

void drains_add(struct drains *drains, struct loop *loop, int fd) {
    struct drain *drain = drains->count < DRAINS_MAX ? malloc(sizeof *drain) : NULL;
    if (!drain) {
        close(fd);
        return;
    }
    *drain = (struct drain){drains, drains->first, loop, {fd, POLLIN, .ready = ready, .owner = drain}};
    drains->first = drain;
    drains->count++;
    loop_add(loop, &drain->watch);
    if (fd_set_nonblocking(fd) < 0)
        destroy(&drains->first);
}

void drains_free(struct drains *drains) {
    while (drains->first)
        destroy(&drains->first);
}
