/* Deregistered files that cannot be closed yet.
 *
 * Closing any descriptor of a file drops all the process's fcntl() locks on it. So while there may
 * be such a lock, the file's descriptors stay open here. A later registration of that file takes
 * them over, which bounds their number. */
#ifndef TOW_ENGINES_STORAGE_PARKING_H
#define TOW_ENGINES_STORAGE_PARKING_H

#include "engines/storage/open_file.h"

/* Takes a file that no region uses, and closes and frees it now or later. It also looks at a few
 * that were parked before. */
void tow_parking_close(struct tow_file *file);

/* Closes each parked file that has no lock by now. */
void tow_parking_sweep(void);

bool tow_parking_is_empty(void);

/* If a parked file has the device, inode, flags and ownership of `file`, this moves its descriptors
 * and its guest to `file`, which has none of its own yet. */
bool tow_parking_reuse(struct tow_file *file);

#endif
