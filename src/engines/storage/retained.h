/* Closing a file, and retaining a file that cannot be closed yet.
 *
 * Closing any descriptor of a file drops all the process's fcntl() locks on that file. So while
 * there may be such a lock, a deregistered file is retained: its descriptors stay open. A later
 * registration of the same file takes them over, which bounds their number. */
#pragma once

#include "engines/storage/open_file.h"

/* Takes a file that no region uses. It closes and frees the file, or else retains it. It also tries
 * again to close a few of the files that were retained before. */
void tow_file_close(struct tow_file *file);

/* Closes each retained file that has no lock by now. */
void tow_retained_sweep(void);

/* Whether the process retains no file. */
bool tow_retained_is_empty(void);

/* Looks for a retained file with the device, inode, flags and `owned` of `file`. If there is one,
 * its descriptors and its guest move to `file`, which must have none of its own yet. */
bool tow_retained_reuse(struct tow_file *file);
