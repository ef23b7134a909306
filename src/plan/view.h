/* What a command sees, in the user's terms: a list of paths, and what stands at each. plan/planner.h turns it
 * into mounts, and hints and the agents' file tools ask it about paths. */
#pragma once

#include "base/confinement.h"
#include "base/path.h"
#include "host/facts.h"
#include "scratch/placeholder_files.h"

#define VIEW_MAX 4096

enum view_kind {
    /* These show the host's files. */
    VIEW_RO_BIND,    /* read-only, with the mounts below it; if it has `text`, it shows that path instead */
    VIEW_RO_OVERLAY, /* read-only through an overlay, behind which sockets and FIFOs lead nowhere */
    VIEW_THROWAWAY,  /* copy-on-write; its changes are stored and dropped with the home's */
    VIEW_ROOT,       /* a directory of the transaction */
    VIEW_PART,       /* a part of a partial root. It is no mount: the one above it shows the root's layer */
    VIEW_PINNED,     /* within a direct root: as it is, but it cannot be renamed or removed */
    VIEW_RO_PINNED, /* the same, and read-only; if it has `text`, it shows that path of the sandbox instead */
    /* These hide whatever is there. */
    VIEW_PRIVATE, /* an empty directory from the scratch */
    VIEW_MASK,    /* a read-only dummy */
    /* These are made in place, in what is not the host's. */
    VIEW_PLAIN, /* a directory, or a file with `text` */
    VIEW_LINK,
};

struct view_entry {
    enum view_kind kind;
    char *path; /* canonical, and the same on the host */
    char *text; /* a file's contents, a link's target, or the name in the scratch of what backs it */
    bool is_directory;
    bool optional;    /* if it cannot be mounted, it is left out */
    bool is_program;  /* a VIEW_MASK whose text can be executed */
    bool is_writable; /* a VIEW_RO_BIND of a directory of specjail's own, which takes writes after all */
    const struct root *root;
    const struct root
        *upper;   /* of a lasting VIEW_PRIVATE: the partial root whose layer lies on it, or NULL */
    char *source; /* after placement_apply(), which changes `path`: the host's; else NULL */
};

/* A path of the host, with all below it, that a command sees under another name. */
struct view_move {
    char *host, *inside;
    bool is_second; /* it is seen under its own name too, and this shows it again, read-only */
};

struct view {
    struct view_entry *items; /* once planned, a directory comes before what it holds */
    size_t count;
    struct strings masked;     /* canonical; they need not exist */
    struct strings unmasked;   /* what --unmask exposes */
    struct strings redacted;   /* those of the masked that a project's secrets are the reason for */
    struct strings own;        /* those of the masked that are specjail's, and stay so under every option */
    struct strings mask_links; /* the links in the roots without which a later run would miss a mask */
    struct strings named;      /* what the user has asked for by name, and the links that lead there */
    struct {
        struct view_move *items;
        size_t count;
    } moves;          /* see plan/placement.h */
    char *pnpm_store; /* see plan/pnpm.h; or NULL */
};

/* Files of specjail's own making, which are shown read-only. A file takes the place of one of the host's, and
 * is left out where the view does not have that. */
struct view_supplies {
    struct view_supplied {
        char *source, *target;
        bool is_directory;
        /* Unless NULL, the text of a login's copy, which is writable. `source` is then a name in the scratch.
         */
        const char *login;
        bool drafts_beside; /* as in net/credential_wire.h */
    } * items;
    size_t count;
};

/* What a plan is made from. */
struct view_inputs {
    const struct policy *policy;
    const struct places *places;
    const struct layout *layout;
    const struct roots *roots;
    const struct identity *identity;
    const struct host_facts *host;
    const struct strings *own;               /* directories of specjail's beyond the well-known ones */
    const struct strings *read_only;         /* paths within the roots */
    const struct placeholder_files *secrets; /* or NULL */
    bool masks_secrets; /* their files get masks in every root, as where no placeholder file can be put */
    bool scratch_holds_layers;
    bool home_lasts;
    const struct view_supplies *supplied; /* or NULL */
    const struct image *image;            /* or NULL */
    /* view_plan() fills these in: the homes and XDG directories that it could list, with their names. */
    struct {
        const char *path;
        struct strings names;
    } homes[5];
};

int view_plan(struct view *view, const struct view_inputs *inputs, struct error *error);
void view_free(struct view *view);
/* For a helper: the entries and `masked`. Of an entry's `root` it learns only whether there is one. */
void view_code(struct codec *codec, struct view *view);

/* The deepest mount that holds `path`, or NULL if that is the bare root. */
struct view_entry *view_cover(const struct view *view, const char *path);
bool view_shows_host(const struct view *view, const char *path);
/* Whether any entry is at or below `path`. */
bool view_leads_to_entry(const struct view *view, const char *path);

/* For the planners. */
/* As access(F_OK). Most of a table is absent, which the list of a home's names tells without a call. */
int view_access(const struct view_inputs *inputs, const char *path);
/* Whether a path is in /proc, /sys or /dev, of which the sandbox has its own. */
bool view_is_kernels(const char *path);
struct view_entry *view_find(const struct view *view, const char *path);
/* Replaces any entry for the same path. */
struct view_entry *view_put(struct view *view, enum view_kind kind, const char *path, bool is_directory,
                            const char *text);
void view_drop(struct view *view, struct view_entry *entry);
void view_sort(struct view *view);
/* Recreates links of the host, unless they can be seen anyway. */
void view_put_links(struct view *view, const struct host_facts *host, const struct strings *links);
/* Adds the paths that a table of policy/tables.h stands for, also where an XDG variable moves them. */
void view_expand(const struct view_inputs *inputs, const char *const *table, struct strings *paths);
/* host_resolve(), which need not look at the home again. A leading "~" is the home as $HOME spells it. */
int view_resolve(const struct view_inputs *inputs, const char *path, struct resolved *resolved);
/* The same for a path that the user gave to `flag`, with the checks of layout_resolve(). */
int view_resolve_given(const struct view_inputs *inputs, const char *flag, const char *given,
                       struct resolved *resolved, struct error *error);
/* Root mounts a path past the directories above it. So where another user chose the path, that user must be
 * able to get there. Always true for an ordinary user's sandbox. */
bool view_may_show_for(const struct view_inputs *inputs, uid_t chooser, const char *path);
/* The same, for the owner of each link on the way. */
bool view_may_follow(const struct view_inputs *inputs, const struct resolved *place);
/* Whether the runs of a group have this entry in common: /tmp, and the home. */
bool view_is_shared(const struct view_entry *entry);
