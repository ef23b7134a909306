/* The sandbox's /etc/resolv.conf and /etc/hosts, which send every lookup to its own DNS. */
#pragma once

#include "plan/view.h"

int names_show(struct view *view, const struct view_inputs *inputs);
