/* A distribution's list of mirrors, as apt and apk have it. */
#pragma once

#include "policy/redact.h"

/* Turns each http:// into https://, since plain HTTP gets no further than the sandbox's own loopback. */
redactor mirrors_use_https;
