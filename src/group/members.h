/* The daemon's account of a group's runs: which home and /tmp each has, and whose a network event is. */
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

struct group_members {
    struct loop *loop;
    struct network *network;
    struct stores_in_use *stores; /* for the next run; NULL until it comes */
    struct group_member *first;
    size_t count;
    int64_t idle;
};

/* Takes the socket over if it succeeds. The run gets `stores`. */
int group_members_add(struct group_members *members, int *socket);
/* Hears what the runs have said so far, so that no newcomer overtakes a reset. */
void group_members_catch_up(struct group_members *members);
/* For struct net_listener, with the members as its owner. */
void group_members_tell(void *members, bool is_refusal, const char *detail, const char *hint);
/* After each step of the loop. */
void group_members_tend(struct group_members *members);
void group_members_free(struct group_members *members);
