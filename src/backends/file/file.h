#ifndef TOW_BACKENDS_FILE_FILE_H
#define TOW_BACKENDS_FILE_FILE_H

#include "engines/storage/open_file.h"

extern const struct tow_backend tow_file_backend;
extern const struct tow_route tow_file_route;

#endif
