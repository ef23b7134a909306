/* The messages between a supervisor and its init, and their encoding. proto/link.h has the header.
 * Decoders treat their input as hostile, and give -EBADMSG for anything that is not exactly a message.
 *
 * Numbers are little-endian. A string is a u32 length and that many bytes, none of them NUL. A list is a
 * u32 count and that many items. Both sides come from one build, so init refuses any version but its own.
 * tests/unit/test_frame.c and tests/e2e/test_protocol.py spell the bytes out.
 *
 *   SETUP    u32 version; u8 profile, aborts_on_probe, watches_files, writes_through, acts_as_root;
 *            u64 max_tasks, max_file_size; list of (string path, u8 access)
 *   START    list argv; list environment; string directory; u8 flags, terminal; u16 columns, rows;
 *            three u8 stream kinds; for STREAM_FILE, u32 offset, u32 size and the bytes
 *   EXIT     the fields of struct ending, in their order
 *   REFUSED  string call, program; u8 fatal
 *
 * A link serves any number of commands, or execs. SETUP is only for a kernel of the sandbox's own, where
 * the bridge sends it; in a plain jail init is confined from the start, and sends READY unasked. START
 * need not wait for READY. A program that cannot be executed gives STARTED, and then EXIT with the errno.
 * EXIT may overtake output, so an exec is done only when its streams have ended too. SIGNAL and RESIZE for
 * an unknown exec are ignored, since they may have crossed its EXIT. FREEZE and THAW must alternate.
 *
 * A malformed payload, a frame out of place, or a START_LAST exec that cannot be started gives FAILED with
 * id 0: init has then killed every process, and leaves. From the first START_WATCHED exec on, init stops
 * every process once six periods have passed without a HEARTBEAT, and the next one continues them. */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "base/confinement.h"
#include "base/file_event.h"
#include "base/reader.h"

#define PROTOCOL_VERSION 3
#define HEARTBEAT_PERIOD (500 * MILLISECOND)

enum frame_type {
    /* Supervisor to init. */
    FRAME_SETUP = 1,   /* struct confinement; first, and once */
    FRAME_START,       /* struct start; the id, never 0, names the exec from here on */
    FRAME_SIGNAL,      /* u32 signal, for the exec's process group */
    FRAME_RESIZE,      /* struct window */
    FRAME_SIGNAL_ALL,  /* u32 signal, for every process but init */
    FRAME_HEARTBEAT,   /* nothing; the supervisor is still watching */
    FRAME_FREEZE,      /* nothing; stop every process, write out what they wrote, and answer under this id */
    FRAME_THAW,        /* nothing; continue those that FRAME_FREEZE stopped */
    FRAME_KILL,        /* nothing; kill every process that stems from the exec */
    FRAME_OOM_KILL,    /* u64 memory limit, u8 1 if the kernel has killed a process already */
    FRAME_REFRESH,     /* nothing; have a kernel of the sandbox's own forget the host's files, and answer */
    FRAME_HOST_EVENTS, /* any number of: u32 mask, u32 cookie, strings path and source; the id is a request */
    /* Init to supervisor. */
    FRAME_READY = 32, /* u32 Landlock ABI */
    FRAME_FAILED,     /* string; that exec could not be started, or with id 0 init gives up */
    FRAME_STARTED,    /* u8 mask of the standard streams that are attached */
    FRAME_STOPPED,    /* nothing; job control stopped the exec */
    FRAME_EXIT,       /* struct ending */
    FRAME_REFUSED,    /* struct refusal */
    FRAME_FILE_EVENT, /* struct file_event */
    FRAME_FROZEN,     /* u8 1 if every process has stopped, 0 if init has given up */
    FRAME_OOM_KILLED, /* u8 1 if /dev/shm is the cause; the id is the exec that was killed, or 0 */
    FRAME_REFRESHED,  /* u8 1 if any process runs; the id is the oldest exec that has one, or 0 if unknown */
    FRAME_WATCH,      /* string, a directory whose events a process wants; the id numbers the request */
    FRAME_EXCEEDED = 48, /* u8 0 memory, 2 tasks, 3 disk: a kernel of the sandbox's own has met that limit */
    FRAME_MODES,         /* u32 c_iflag, u32 c_lflag, of a pty that is tunnelled and has START_RAW_OUTPUT */
    FRAME_OFFSET,        /* u64 where the exec has left the offset of its STREAM_FILE, if it has moved it */
    FRAME_FIFO,          /* u32 mode, string path; only from gVisor's tracer to the bridge */
    FRAME_LINGERS = 56, /* u32 processes that an exec with START_MAY_LINGER leaves behind; its EXIT follows */
    /* Either way, inside the link; the id is a channel. */
    FRAME_DATA = 64,
    FRAME_CREDIT, /* u32 bytes that the source may send on top */
    FRAME_CLOSE,
    /* Between a client and a daemon (docs/api.md); the id is a call. */
    FRAME_CALL = 80, /* JSON text */
    FRAME_RETURN,    /* JSON text */
    FRAME_DRAIN,     /* nothing; its streams are output that the client will read no more of */
};

struct window {
    uint16_t rows, columns;
};

enum {
    START_LAST = 1,             /* when it ends, every other process is ended before its exit is reported */
    START_MERGE_OUTPUT = 2,     /* stderr is stdout, so that their order survives */
    START_RAW_OUTPUT = 4,       /* a terminal outside processes the pty's output, and edits its input */
    START_BACKSPACE = 8,        /* Ctrl-H erases, in place of DEL */
    START_NO_FLOW_CONTROL = 16, /* Ctrl-S and Ctrl-Q are ordinary keys */
    START_WATCHED = 32,         /* from now on, the sandbox is stopped whenever the heartbeats cease */
    START_MAY_LINGER = 128, /* with START_LAST: other processes stay, and init leaves with the last of them */
};

/* What a standard stream is, unless it is a pty. No descriptor of the host enters a sandbox, so each is made
 * inside: a device is the sandbox's own of that name, and a file is a sealed copy in memory. */
enum stream_kind {
    STREAM_PIPE,
    STREAM_NULL,
    STREAM_ZERO,
    STREAM_FULL,
    STREAM_RANDOM,
    STREAM_URANDOM,
    STREAM_FILE /* only for input; init may make a pipe instead */
};
extern const char *const stream_kind_names[];

/* The copy is paid for whether or not the command reads it. */
#define STREAM_FILE_MAX (4 * MIB)

struct stream_kinds {
    uint8_t of[3];
    /* For STREAM_FILE. The contents are borrowed. */
    const char *contents;
    uint32_t size, offset;
};

bool stream_kinds_are_valid(const struct stream_kinds *kinds);

/* For a mask of the streams that are a pty. With input alone nobody reads what is written to the pty, so it
 * cannot be the command's /dev/tty. */
static inline bool is_controlling_terminal(uint8_t terminal) {
    return terminal & 1 && terminal != 1;
}

struct start {
    struct strings argv, environment;
    char *directory;
    uint8_t flags;
    uint8_t terminal; /* a mask of the standard streams that are a pty */
    struct window window;
    struct stream_kinds kinds; /* once decoded, it points into the payload */
};

struct ending {
    uint8_t code, signal;
    uint32_t exec_error; /* the errno that kept it from starting, or 0 */
    uint32_t leftovers;  /* with START_LAST: the processes that init had to end */
    uint64_t cpu_us, max_rss_kb;
    uint32_t killed; /* those of the leftovers that still ran, and had not just gone unreaped */
};

/* A forbidden system call. */
struct refusal {
    char *call, *program;
    bool fatal; /* init has killed every process */
};

void setup_encode(struct buffer *out, const struct confinement *confinement);
int setup_decode(struct reader *in, struct confinement *confinement);

void window_encode(struct buffer *out, struct window window);
struct window window_decode(struct reader *in);

void start_encode(struct buffer *out, const struct start *start);
int start_decode(struct reader *in, struct start *start);
void start_free(struct start *start);

void ending_encode(struct buffer *out, const struct ending *ending);
int ending_decode(struct reader *in, struct ending *ending);

void refusal_encode(struct buffer *out, const struct refusal *refusal);
int refusal_decode(struct reader *in, struct refusal *refusal);
void refusal_free(struct refusal *refusal);
