/* One entry of a batch: bytes that are adjacent both in a file and in GPU memory. */
#pragma once

#include "backends/cufile/api.h"
#include "backends/cufile/buffer.h"
#include "engines/storage/carrier.h"

enum tow_cufile_outcome {
    TOW_ENTRY_UNFINISHED,
    TOW_ENTRY_DONE,
    TOW_ENTRY_FAILED,  /* its blocks that have bytes left have failed */
    TOW_ENTRY_REFUSED, /* another route may do better */
    TOW_ENTRY_ABORTED, /* its op is being stopped */
};

struct tow_cufile_entry {
    struct tow_op *op; /* NULL once it has ended */
    struct tow_file_part *part;
    struct tow_slice slice;
    struct tow_piece rest; /* what is left to move; of length 0 if the slice is empty */
    struct tow_cufile_place place;
    uint64_t flying; /* the bytes that cuFile has been asked for */
};

/* Cuts at most `most` bytes from the part's cursor on. It leaves the cursor where it is. */
void tow_cufile_entry_cut(struct tow_cufile_entry *entry, struct tow_file_part *part,
                          uint64_t most);

/* Registers what the entry needs, which may block. If the outcome is TOW_ENTRY_UNFINISHED, `params`
 * are ready to submit. A failure or a refusal sets `*status` and the last error. */
enum tow_cufile_outcome tow_cufile_entry_prepare(struct tow_cufile_entry *entry, int flags,
                                                 struct tow_cufile_params *params,
                                                 tow_status *status);

/* Applies cuFile's final event for the entry. TOW_ENTRY_UNFINISHED means that only a part moved. A
 * failure or a refusal sets `*status` and the last error. */
enum tow_cufile_outcome tow_cufile_entry_land(struct tow_cufile_entry *entry,
                                              const struct tow_cufile_event *event,
                                              tow_status *status);

static inline struct tow_file *tow_cufile_entry_file(const struct tow_cufile_entry *entry)
{
    return tow_file_of(entry->rest.region);
}
