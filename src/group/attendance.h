/* The keeper's account of a group's runs: which home and /tmp each has, and whose a network event is. */
#pragma once

#include "group/wire.h"
#include "net/network.h"
#include "scratch/group.h"

/* One home and /tmp. After a reset it lasts until the runs that have it are gone. */
struct stores_in_use {
    struct sandbox_group group;
    int mounts;
    unsigned users;
};

/* With one user; NULL without memory. */
struct stores_in_use *stores_new(void);
/* Accepts NULL. */
void stores_release(struct stores_in_use *stores);

struct attendance {
    struct loop *loop;
    struct network *network;
    struct stores_in_use *stores; /* for the next run; NULL until it comes */
    struct attendee *first;
    size_t count;
    int64_t idle;
};

/* Takes the socket over if it succeeds. The run gets `stores`. */
int attendance_add(struct attendance *attendance, int *socket);
/* Hears what the runs have said so far, so that no newcomer overtakes a reset. */
void attendance_catch_up(struct attendance *attendance);
/* For struct net_listener, with the attendance as its owner. */
void attendance_tell(void *attendance, bool is_refusal, const char *detail, const char *hint);
/* After each step of the loop. */
void attendance_tend(struct attendance *attendance);
void attendance_free(struct attendance *attendance);
