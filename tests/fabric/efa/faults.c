/* The files by which a test fails a NIC. */
#include "double.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static bool file_exists(const struct faults *faults, unsigned nic, const char *ending)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/efa_%u.%s", faults->directory, nic, ending);
    return access(path, F_OK) == 0;
}

/* The file for death is tried last, so a rename from silent to dead shows no healthy moment. */
static enum fault read_state(const struct faults *faults, unsigned nic)
{
    bool silent = file_exists(faults, nic, "silent");
    if (file_exists(faults, nic, "dead"))
        return DEAD;
    return silent ? SILENT : HEALTHY;
}

static enum fault state_of(struct faults *faults, unsigned nic, uint64_t now)
{
    if (now >= faults->fresh_until[nic]) {
        faults->states[nic] = read_state(faults, nic);
        faults->fresh_until[nic] = now + MILLISECOND;
    }
    return faults->states[nic];
}

enum fault faults_between(struct faults *faults, unsigned nic, unsigned other_nic)
{
    if (!faults->directory)
        return HEALTHY;
    uint64_t now = time_now();
    enum fault state = state_of(faults, nic, now), other_state = state_of(faults, other_nic, now);
    return state > other_state ? state : other_state;
}
