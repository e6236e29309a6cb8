/* What the double of libcufile offers beyond cuFile.
 *
 * A misuse is refused, printed and counted. With CUFILE_DOUBLE_FATAL=1 it aborts the process, and
 * with CUFILE_DOUBLE_NO_DRIVER=1 cuFileDriverOpen fails. */
#pragma once

#include <stddef.h>

#pragma GCC visibility push(default)

struct cufile_counts {
    size_t opens, files, buffers, batches, in_flight; /* as they stand */
    int opened_on; /* the GPU in whose context the driver was last opened */
    size_t misuses, file_registrations, buffer_registrations, submits, entries,
        unregistered_entries;
    size_t held, most_in_flight, longest_entry;
    int buffer_flags; /* of the latest registration */
};

enum cufile_fault {
    /* Of an entry. */
    CUFILE_FAULT_FAIL,    /* with EIO */
    CUFILE_FAULT_SHORT,   /* moves half, and says so */
    CUFILE_FAULT_EXCESS,  /* moves nothing, and reports more than was asked */
    CUFILE_FAULT_INVALID, /* is not taken */
    CUFILE_FAULT_HOLD,    /* waits for cufile_double_release() */
    /* Of a call. */
    CUFILE_FAULT_FILE,
    CUFILE_FAULT_BUFFER,
    CUFILE_FAULT_SUBMIT, /* after taking the first entry */
    CUFILE_FAULT_POLL,
    CUFILE_FAULTS
};

struct cufile_counts cufile_double_counts(void);

/* Spoils `times` entries or calls, from the nth on. 1 is the next. */
void cufile_double_spoil(enum cufile_fault fault, size_t nth, size_t times);

/* Holds every entry for the file that `fd` has. */
void cufile_double_stall(int fd);

/* Lets the held entries go, and ends the stalls. */
void cufile_double_release(void);

/* Drops the faults, and zeroes the counts that only grow. More than `window` entries in flight are
 * a misuse; at the start that is 64. */
void cufile_double_reset(size_t window);

#pragma GCC visibility pop
