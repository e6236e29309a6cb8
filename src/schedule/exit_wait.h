/* Makes exit() wait for the jobs that no caller waits for, as long as they are getting somewhere.
 *
 * A signal handler may call exit() on top of any call, so the wait takes no lock of an agent and
 * never looks at a job. Instead each schedule's watchdog vouches for its jobs, and the wait ends
 * when nobody has done so for TOW_FAREWELL_SILENCE_NS. */
#pragma once

#include "base/util.h"

/* How long a peer may stay silent once the agent is winding down, or the process is exiting. */
#define TOW_FAREWELL_SILENCE_NS (5000 * TOW_MS)

/* The longest time between two looks of a watchdog that has jobs. */
#define TOW_VOUCH_EVERY_NS (500 * TOW_MS)

/* Count the work that exit() waits for. */
void tow_exit_hold(void);
void tow_exit_release(void);

/* Work that is detached or queued once this is true gets no vouching. Otherwise a thread that keeps
 * posting would keep its process from ending. */
bool tow_exit_has_begun(void);

/* Some of the counted work was still worth waiting for at the time `alive_at`. */
void tow_exit_vouch(uint64_t alive_at);
