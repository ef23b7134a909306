/* What a supervisor and the credential proxy (src/proxy) say to each other. Every socket here takes packets.
 * Once the proxy has read a request or a response, what it says is not trusted. */
#pragma once

#include "policy/credentials.h"
#include "policy/hostname.h"
#include "scratch/placeholder_files.h"

#define PROXY_ROLE "credentials"
#define PROXY_MAX_PACKET (16 * KIB)
/* Where a sandbox finds the files that the proxy supplies. */
#define SUPPLIED_DIRECTORY "/.specjail"

struct rego_file {
    char *name;
    struct buffer plan;
};

/* All that the proxy is told. It comes in a file, which a group's daemon passes on unread. */
struct proxy_setup {
    struct credential_rules rules;
    char *home;
    char *git_directory;              /* the workspace's, for the user's includeIf */
    struct strings roots;             /* of the transaction: no source may lie there */
    struct strings own;               /* specjail's directories, which no sandbox sees */
    struct placeholder_files project; /* only `path`, `kind`, `shown` and `values` */
    struct {
        struct rego_file *items;
        size_t count;
    } rego;
    struct strings certificate_variables; /* NAME=VALUE, as the command would have them */
    struct strings environment; /* the user's. It is last, since the fingerprint covers what comes before. */
};

/* What a sandbox needs to use the proxy. */
struct proxy_supply {
    struct strings variables;    /* NAME=VALUE */
    struct strings git_settings; /* KEY=VALUE */
    struct {
        struct supplied_file {
            char *name;            /* in SUPPLIED_DIRECTORY */
            struct strings covers; /* canonical paths of the host's files, in whose place it shows too */
            bool is_program;
            struct buffer bytes;
        } * items;
        size_t count;
    } files;
    struct {
        struct supplied_login {
            char *path; /* canonical */
            char *text; /* with placeholders */
            /* None of `own` is on its mount, so a new version is written in its directory before the rename.
             */
            bool drafts_beside;
        } * items;
        size_t count;
    } logins;
};

void code_proxy_setup(struct codec *codec, struct proxy_setup *setup);
void code_proxy_supply(struct codec *codec, struct proxy_supply *supply);
void proxy_supply_free(struct proxy_supply *supply);

/* To the proxy. Both ends are the same build, so it needs no encoding. */
struct proxy_order {
    enum {
        ORDER_SUPPLY, /* a socket, for one NOTE_SUPPLY or NOTE_FAILED */
        ORDER_RELAY, /* the socket for this connection's notes, the command's side, and the server's if any */
    } type;
    uint16_t port;
    struct hostname name;
};

/* From the proxy: the first byte of a packet. It sends a request's note before the request, and sends no
 * request whose note was not taken. */
enum proxy_note {
    NOTE_SUPPLY,  /* a file that holds a struct proxy_supply */
    NOTE_FAILED,  /* why it cannot serve */
    NOTE_EVENT,   /* u8 whether it is a refusal, detail, hint or "" */
    NOTE_REQUEST, /* u64 id, method, host, path */
    NOTE_STATUS,  /* u64 id, u32 status */
    NOTE_PUSH,    /* u64 id, u8 status, URL, ref, old ID, new ID. It comes again with the server's answer. */
    NOTE_MESSAGE, /* host; the command has begun to send on a WebSocket, after the server's turn */
    NOTE_PUSH_READY, /* u64 id. It follows a push's refs, and is answered with a struct push_receipt. */
};

struct push_receipt {
    uint64_t id;
    uint64_t is_recorded;
};

void proxy_send_failure(int reply, const char *why);
