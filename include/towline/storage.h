/* Files, block devices and objects. They are registered like memory and are the remote side of a
 * request whose peer is the agent itself. A block's address is its offset, and its device says
 * which file or object it is in. docs/storage.md has the rest.
 *
 * In a list for tow_register_list(), a length of 0 means "to any length".
 *
 * The metadata of a file or block device is "ro" or "rw", any of ",create", ",direct", ",sync" and
 * ",noatime", a colon and a path. The device is then any number that no other file has. With other
 * metadata, or none, the device is a descriptor, which stays the caller's. Once another file is
 * registered under that descriptor's number, the earlier file counts as deregistered.
 *
 * The metadata of an object is its key. Without any, the key is the device in decimal. In an
 * agent that has an account in Azure, "az://container/name" is a blob there. */
#ifndef TOWLINE_STORAGE_H
#define TOWLINE_STORAGE_H

#include "towline/list.h"

/* Changes the settings of the route "file", "cufile", "s3" or "azure". Those not given come from
 * the environment. TOW_ERR_ACTIVE once the route has been used. For "cufile" it also initialises
 * CUDA and loads cuFile, which it opens if the thread has a CUDA context. It gives
 * TOW_ERR_UNSUPPORTED if the settings are good but that fails. */
TOW_API tow_status tow_storage_configure(tow_agent *agent, const char *route,
                                         const tow_setting *settings);

/* Makes sure that the route "s3" has this bucket. If it has none, from its settings or the
 * environment, it is configured with this one. TOW_ERR_INVALID if it has another. */
TOW_API tow_status tow_storage_use_bucket(tow_agent *agent, const char *bucket);

enum {
    /* For an object: a read fails with TOW_ERR_IO unless it gets the same version as the first. */
    TOW_STORAGE_ONE_VERSION = 1 << 16,
};

/* Registers all of a file or object, with `description` as its metadata, under a new device number
 * that no descriptor can have. `flags` are those of tow_register(), and the one above. */
TOW_API tow_status tow_storage_open(tow_agent *agent, tow_memory type, const char *description,
                                    unsigned flags, uint64_t *device);
TOW_API tow_status tow_storage_close(tow_agent *agent, tow_memory type, uint64_t device);

/* Looks up the path or key in each block's metadata, which need not be registered, and blocks
 * until it has all answers. A missing one is no failure. `stats` has room for each block. */
TOW_API tow_status tow_storage_query(tow_agent *agent, const tow_list *list, tow_stat *stats);

#endif
