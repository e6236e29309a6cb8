/* cuFile's handle of a file, which lasts as long as the file's registration. */
#pragma once

#include "engines/storage/open_file.h"

/* Gives the handle. It registers the file on first use, and fails if cuFile refuses the file. */
tow_status tow_cufile_handle_find(struct tow_file *file, void **handle);
