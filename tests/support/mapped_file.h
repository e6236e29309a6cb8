/* The file behind another process's mapping, for a test that wants to change or lock it. */
#pragma once

#include "support/remote.h"

/* Opens the file that `owner` has mapped at `address` and still has a descriptor for. */
int mapped_file_open(const struct remote *owner, uint64_t address);
