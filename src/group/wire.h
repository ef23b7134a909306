/* What a group's daemon and its members say to each other: one packet a message, which starts with its type.
 * Whoever connects speaks first. Both ends are trusted, but need not be the same build. */
#pragma once

#include "base/codec.h"
#include "base/memory_file.h"
#include "policy/network.h"

/* Part of the name of the group's directory, so builds that differ in this never meet. */
#define GROUP_VERSION "3"
#define GROUP_MAX_MESSAGE (8 * KIB)
/* What would not fit in a packet comes in a file. */
#define GROUP_MAX_FILE (64 * MIB)

enum group_message {
    /* Daemon to member. */
    GROUP_WELCOME, /* the store's path, u32 the host's port for each forward, or 0; the descriptors of enum
                      welcome_fd */
    GROUP_FAILED,  /* why it cannot join */
    GROUP_EVENT,   /* u8 whether it is a refusal, detail, hint or "" */
    GROUP_TALLY,   /* destination, address, u64 connections, bytes sent and received */
    GROUP_SETTLED,
    /* Member to daemon. */
    GROUP_BEGIN,  /* u64 nanoseconds of idle time, or 0; the jail's /proc, and the link to its init */
    GROUP_RESET,  /* no later run gets this one's home and /tmp */
    GROUP_SETTLE, /* its processes have gone: asks for the last events, the tallies and GROUP_SETTLED */
    GROUP_ANSWER, /* u8 whether the held connections are allowed, their destination */
    GROUP_JOIN,  /* u64 hash of its configuration, u64 the policy's `group_follows`, forwards; a file of rules
                  */
    GROUP_PROXY, /* u64 fingerprint; the two descriptors of credential_proxy_ask(), and the run's for notes */
    /* From one that does not join, and the answer. */
    GROUP_ASK,   /* u8 enum port_request, a workspace or "", forwards */
    GROUP_PORTS, /* struct port_row, any number of times */
};

enum welcome_fd {
    WELCOME_CONFIG, /* a file of encoded strings */
    WELCOME_USER,
    WELCOME_NET,
    WELCOME_MOUNTS,
    WELCOME_STORE,
    WELCOME_LISTEN_SOCKET, /* a socket of the network namespace */
    WELCOME_FDS
};

struct group_packet {
    enum group_message type;
    struct reader payload;
    struct fds fds;
    char data[GROUP_MAX_MESSAGE];
};

/* `payload` and `fds` may be NULL. */
int group_send(int socket, enum group_message type, const struct buffer *payload, const struct fds *fds);
/* -EPIPE once the other side has gone. */
int group_receive(int socket, struct group_packet *packet);
void group_packet_free(struct group_packet *packet);

/* To the daemon that listens in that directory. */
int group_connect(int directory);

void code_forwards(struct codec *codec, struct forwards *forwards);
/* All of a network policy but its published ports. */
int group_rules_encode(const struct network_policy *policy, struct buffer *bytes);
int group_rules_decode(const struct buffer *bytes, struct network_policy *policy, struct error *error);
