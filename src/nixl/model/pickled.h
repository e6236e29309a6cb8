/* Lists in the form that NIXL's Python classes pickle. */
#pragma once

#include "nixl/model/status.h"
#include "towline/list.h"

nx_status nx_list_pack(const tow_list *list, tow_list_form form, tow_bytes *bytes);
nx_status nx_list_unpack(const void *bytes, size_t size, tow_list_form form, tow_list **list);
