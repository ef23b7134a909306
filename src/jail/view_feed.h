/* Hands a view to a builder that was started before the view was planned. */
#pragma once

#include "plan/view.h"

struct view_feed {
    struct view *view;
    const struct roots *roots; /* which both ends have had since before the builder started */
    int socket;                /* a blocking stream; negative if the builder inherited the finished view */
};

/* In the supervisor. Only what mounts_build() needs goes across, and no entry may hold a mount. */
int view_feed_send(const struct view_feed *feed);
/* In the builder: fills the view, and reads nothing beyond it. */
int view_feed_await(const struct view_feed *feed);
