/* Copying files and trees that may be hostile, by descriptor. Times, holes and links are kept. */
#pragma once

#include "base/tree.h"

struct copy_options {
    mode_t mode_mask; /* the mode bits that come across */
    enum {
        OWNER_CALLER,
        OWNER_GIVEN,
        OWNER_KEPT /* as far as the caller may */
    } owner;
    uid_t uid;
    gid_t gid;
    bool skip_unreadable;
    bool links_files; /* makes hard links in place of copies, where the kernel allows that */
    /* Paths below the top of which only an empty shell is made. May be NULL. */
    const struct strings *hollow;
    /* An empty directory on the destination's file system, through which hard links find each other. */
    int links;
};

/* Gives a name that was just made the owner, mode and times that `options` and `status` call for. */
int copy_attributes(int directory, const char *name, const struct stat *status,
                    const struct copy_options *options);

/* Copies one name, with all below it, to a name that must not exist. Sockets and devices are left out. */
int copy_tree(int from, const char *from_name, int to, const char *to_name,
              const struct copy_options *options);

/* Copies extended attributes of the user namespace, other than overlayfs's own, where `to` can hold them. */
int copy_user_xattrs(int from, int to);
