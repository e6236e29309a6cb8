/* The directory in which the processes of a host keep their metrics, one file for each agent.
 * Reading it waits for no other process, and trusts nothing in it. */
#pragma once

#include "export/page.h"

struct tow_directory {
    char *path;       /* absolute; the owner frees it */
    uint64_t keep_ns; /* how long an agent that has ended is still shown */
    /* Where the file system has no locks, a Towline agent has ended if it is silent this long. */
    uint64_t silence_ns;
};

/* Creates the directory and its parents if need be, and sets `path`. */
tow_status tow_directory_prepare(struct tow_directory *directory, const char *path);

/* Removes the files of agents that ended too long ago. Adds the other agents to `page`, which must
 * be empty, unless that is NULL. */
tow_status tow_directory_read(const struct tow_directory *directory, struct tow_page *page);
