/* How NIXL's example programs end on a failure, from libnixl_test_utils.so. */
#ifndef TOWLINE_NIXL_TEST_UTILS_H
#define TOWLINE_NIXL_TEST_UTILS_H

#include "nixl_types.h"

#include <string_view>

/* Unless `status` is NIXL_SUCCESS, prints the message and the status, and exits with 1. */
void nixl_exit_on_failure(nixl_status_t status, std::string_view message,
                          std::string_view agent = {});

/* Unless `holds`, prints the message and exits with 1. */
void nixl_exit_on_failure(bool holds, std::string_view message, std::string_view agent = {});

#endif
