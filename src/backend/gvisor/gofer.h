/* runsc's gofer makes the command's file calls on the host, and so it is the one that needs init's help with
 * an overlay (init/rename.h, init/file_tracker.h). The jail's pid 1 gives that help. */
#pragma once

#include "init/file_tracker.h"

/* Serves one notification. */
void gofer_serve(int listener, struct file_tracker *tracker);
