/* The host names behind --net. None is a pattern on a domain in which others can have names, as a CDN's. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define NPM_DOMAIN "npmjs.org"
#define YARN_DOMAIN "yarnpkg.com"

struct preset {
    const char *name;
    const char *patterns[8]; /* ending in NULL */
};

int preset_find(const char *name, const struct preset **preset, struct error *error);
/* Counts through their names. NULL at the end. */
const char *preset_name(size_t index);
/* The name of a preset that allows a host, or NULL. */
const char *preset_allowing(const char *host);

#define SSH_PORT 22
/* For a port whose protocol does not start with TLS, so that allowing it would not help. Else NULL. */
const char *plain_port_hint(uint16_t port);
