/* The file behind another process's mapping, for a test that wants to change or lock it. */
#ifndef TESTS_SUPPORT_MAPPED_FILE_H
#define TESTS_SUPPORT_MAPPED_FILE_H

#include "support/remote.h"

/* Opens the file that `owner` has mapped at `address` and still has a descriptor for. */
int mapped_file_open(const struct remote *owner, uint64_t address);

#endif
