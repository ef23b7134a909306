/* Makes the result of `list_files` from what a command in the sandbox has printed. */
#pragma once

#include "base/helper.h"
#include "base/json.h"

#define LISTING_MAX_SIZE (16 * MIB)

/* `printed` is the output of TRANSFER_LIST. The role "listing" parses it. */
int listing_parse(const struct buffer *printed, json_t **result, struct error *error);
helper_function listing_main;
