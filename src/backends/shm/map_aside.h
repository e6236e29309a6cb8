/* Maps a file without opening it in this process's table of descriptors.
 *
 * An fcntl lock belongs to that table, and is released when any descriptor of its file is closed
 * there. The application may hold a lock on the very file that a peer shares. So a short-lived
 * thread with a table of its own opens, maps and closes the file. */
#pragma once

#include "towline/types.h"

/* Maps the start of the file that the O_PATH descriptor `path` leads to. TOW_ERR_NO_MEMORY means
 * that a later call may succeed. */
tow_status tow_map_aside(int path, uint64_t size, bool writable, void **address);
