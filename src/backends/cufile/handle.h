/* cuFile's handle of a file, which lasts as long as the file's registration. */
#ifndef TOW_BACKENDS_CUFILE_HANDLE_H
#define TOW_BACKENDS_CUFILE_HANDLE_H

#include "engines/storage/open_file.h"

/* Registers the file if this is its first use. Fails if cuFile refuses it. */
tow_status tow_cufile_handle_find(struct tow_file *file, void **handle);

#endif
