/* An agent's own file in a metrics directory.
 *
 * A lock on the file says that its writer lives, which holds across pid namespaces and ends however
 * the writer dies. The file is written and never mapped, so a full disk or a truncation raises no
 * signal. */
#pragma once

#include "towline/metrics.h"

struct tow_own_file;

/* Creates the file, with the agent's present counts. `rank` may be NULL, and `events` are NIXL's
 * events to show. */
tow_status tow_own_file_open(const char *directory, tow_agent *agent, const char *rank,
                             uint32_t events, struct tow_own_file **own_file);

/* Writes the agent's present counts, to a new file if somebody has removed the old one. It logs the
 * first of a series of failures. */
void tow_own_file_update(struct tow_own_file *own_file);

/* Writes the last counts and unlocks the file, which stays for later scrapes. Takes NULL too. */
void tow_own_file_close(struct tow_own_file *own_file);
