#include "backends/cufile/entry.h"

#include "backends/cufile/driver.h"

#include <fcntl.h>

enum {
    ALIGNMENT = 4096 /* cuFile moves what is aligned to this without a detour */
};

static bool continues(const struct tow_piece *so_far, const struct tow_piece *pair)
{
    return pair->local_region == so_far->local_region &&
           pair->local == so_far->local + so_far->length &&
           pair->remote == so_far->remote + so_far->length;
}

void tow_cufile_entry_cut(struct tow_cufile_entry *entry, struct tow_file_part *part, uint64_t most)
{
    struct tow_op *op = part->admission->op;
    const struct tow_plan *plan = op->plan;
    struct tow_piece *whole = &entry->rest;
    struct tow_walk walk = {0};
    *entry = (struct tow_cufile_entry){op, part, {part->cut.cursor, part->cut.cursor}};
    struct tow_position *cursor = &entry->slice.end;
    for (uint64_t stop =
             tow_min(part->cut.stretch->end, (uint64_t)cursor->block + TOW_CUT_PAIRS_MAX);
         cursor->block < stop; *cursor = (struct tow_position){cursor->block + 1, 0}) {
        struct tow_piece pair = tow_plan_pair(plan, &walk, cursor->block);
        uint64_t left = pair.length - cursor->offset;
        if (!left)
            continue;
        if (!whole->length) {
            *whole = (struct tow_piece){pair.local + cursor->offset, pair.remote + cursor->offset,
                                        0, pair.region, pair.local_region};
            /* A long stretch is cut on a boundary, so that only its ends can be unaligned. */
            most -= (whole->remote + most) % ALIGNMENT;
        } else if (!plan->merge || !continues(whole, &pair)) {
            break;
        }
        uint64_t taken = tow_min(left, most - whole->length);
        whole->length += taken;
        cursor->offset += taken;
        if (taken < left)
            break;
    }
    entry->slice.bytes = whole->length;
}

static tow_status check_file(struct tow_file *file, const struct tow_op *op)
{
    if (op->direction == TOW_READ && (file->flags & O_ACCMODE) == O_WRONLY)
        return tow_fail(TOW_ERR_DENIED, "%s is open for writing only", file->path);
    return tow_file_check(file, op->stamp);
}

enum tow_cufile_outcome tow_cufile_entry_prepare(struct tow_cufile_entry *entry, int flags,
                                                 struct tow_cufile_params *params,
                                                 tow_status *status)
{
    const struct tow_piece *rest = &entry->rest;
    if (entry->op->abort)
        return TOW_ENTRY_ABORTED;
    struct tow_file *file = tow_cufile_entry_file(entry);
    if ((*status = check_file(file, entry->op)) != TOW_OK)
        return TOW_ENTRY_FAILED;
    void *handle = NULL;
    if ((*status = tow_cufile_handle_find(file, &handle)) == TOW_OK)
        *status = tow_cufile_place_find(rest->local_region, rest->local, flags, &entry->place);
    if (*status != TOW_OK)
        return TOW_ENTRY_REFUSED;
    entry->flying = tow_min(rest->length, entry->place.end - rest->local);
    *params = (struct tow_cufile_params){
        .mode = TOW_CUFILE_BATCH,
        .devPtr_base = tow_pointer(entry->place.base),
        .devPtr_offset = (off_t)(rest->local - entry->place.base),
        .file_offset = (off_t)rest->remote,
        .size = entry->flying,
        .fh = handle,
        .opcode = entry->op->direction == TOW_WRITE ? TOW_CUFILE_WRITE : TOW_CUFILE_READ,
        .cookie = entry,
    };
    return TOW_ENTRY_UNFINISHED;
}

/* Sets the last error to the end of a sentence about a failed event. */
static void describe(const struct tow_cufile_event *event, bool writes)
{
    uint64_t error = (ssize_t)event->ret < 0 ? -event->ret : 0;
    if (error > TOW_CUFILEOP_BASE_ERR)
        tow_set_error(": cuFile gave error %lu (%s)", error,
                      tow_cufile_error_text((unsigned)error));
    else if (error > 1) /* -1 stands for an errno of some other thread */
        tow_set_errno((int)error, " through cuFile");
    else if (event->status == TOW_CUFILE_COMPLETE && event->ret == 0 && !writes)
        tow_set_error(", which is past its end");
    else if (event->status == TOW_CUFILE_COMPLETE && !error)
        tow_set_error(": cuFile reports %zu bytes", event->ret);
    else
        tow_set_error(": cuFile reports that the entry %s",
                      event->status == TOW_CUFILE_INVALID    ? "is invalid"
                      : event->status == TOW_CUFILE_CANCELED ? "was cancelled"
                      : event->status == TOW_CUFILE_TIMEOUT  ? "timed out"
                                                             : "failed");
}

enum tow_cufile_outcome tow_cufile_entry_land(struct tow_cufile_entry *entry,
                                              const struct tow_cufile_event *event,
                                              tow_status *status)
{
    struct tow_piece *rest = &entry->rest;
    if (event->status == TOW_CUFILE_COMPLETE && event->ret > 0 && event->ret <= entry->flying) {
        rest->local += event->ret;
        rest->remote += event->ret;
        rest->length -= event->ret;
        return rest->length ? TOW_ENTRY_UNFINISHED : TOW_ENTRY_DONE;
    }
    bool writes = entry->op->direction == TOW_WRITE, refused = event->status == TOW_CUFILE_INVALID;
    describe(event, writes);
    *status = tow_fail(refused ? TOW_ERR_UNSUPPORTED : TOW_ERR_IO, "cannot %s %s at offset %lu%s",
                       writes ? "write" : "read", tow_cufile_entry_file(entry)->path, rest->remote,
                       tow_last_error());
    return refused ? TOW_ENTRY_REFUSED : TOW_ENTRY_FAILED;
}
