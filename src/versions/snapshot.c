#include "versions/snapshot.h"

#include "base/os.h"
#include "tensors/convert.h"
#include "tensors/own.h"
#include "towline/memory.h"

enum {
    ALIGNMENT = 64,
    THREADS_MAX = 16,
    THREAD_BYTES = 4 << 20, /* less than this is not worth another thread */
    HISTORY_PART = 16       /* of the snapshot's size, past which the oldest eras are forgotten */
};

static const char *dtype_wanted(const tow_tensors *set, const char *const *dtypes, uint32_t index)
{
    return dtypes && dtypes[index] ? dtypes[index] : set->catalog.entries[index].dtype;
}

/* Describes the copy of entry number `index`, apart from its address. */
static tow_status describe_copy(const tow_tensors *set, const char *const *dtypes, uint32_t index,
                                tow_tensor *copy)
{
    const struct tow_entry *entry = &set->catalog.entries[index];
    struct tow_entry wanted = {.dtype = dtype_wanted(set, dtypes, index),
                               .item_size = entry->item_size};
    if (strcmp(wanted.dtype, entry->dtype) != 0) {
        wanted.item_size = strcmp(wanted.dtype, "float32") == 0 ? 4 : 2;
        if (!tow_dtype_casts(entry) || !tow_dtype_casts(&wanted))
            return tow_fail_tensor(TOW_ERR_INVALID, entry->name,
                                   "is %.60s, and cannot be published as %.60s; only float32, "
                                   "bfloat16 and float16 are cast",
                                   entry->dtype, wanted.dtype);
    }
    if (strcmp(wanted.dtype, dtype_wanted(set, dtypes, entry->tie)) != 0)
        return tow_fail_tensor(TOW_ERR_INVALID, entry->name,
                               "is tied to \"%.200s\", and so must be published in its dtype",
                               set->catalog.entries[entry->tie].name);
    *copy = tow_entry_describe(entry);
    copy->dtype = wanted.dtype;
    copy->item_size = wanted.item_size;
    copy->type = TOW_MEM_HOST;
    copy->read_only = false;
    copy->strides = NULL;
    return TOW_OK;
}

static tow_status make_set(struct tow_snapshot *snapshot, const tow_tensors *set,
                           const char *const *dtypes, tow_tensor *copies)
{
    const struct tow_catalog *catalog = &set->catalog;
    for (uint32_t i = 0; i < catalog->count; i++) {
        tow_status status = describe_copy(set, dtypes, i, &copies[i]);
        if (status != TOW_OK)
            return status;
        uint32_t tie = catalog->entries[i].tie;
        uint64_t bytes = tie == i ? copies[i].item_size : 0;
        for (size_t j = 0; j < copies[i].rank; j++)
            bytes *= copies[i].shape[j];
        snapshot->starts[i] = tie == i ? snapshot->size : snapshot->starts[tie];
        snapshot->size += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        if (snapshot->size > TOW_TENSOR_BYTES_MAX)
            return tow_fail(TOW_ERR_LIMIT, "a published set has at most 16 TiB");
    }
    tow_status status = tow_alloc(snapshot->size + 1, (void **)&snapshot->memory);
    if (status != TOW_OK)
        return tow_fail(status, "there is no room for a copy of the tensors, of %lu bytes: %s",
                        snapshot->size, tow_last_error());
    for (uint32_t i = 0; i < catalog->count; i++)
        copies[i].data = snapshot->memory + snapshot->starts[i];
    return tow_own_create(set->agent, copies, catalog->count, NULL, &snapshot->set);
}

struct cutting {
    struct tow_snapshot *snapshot;
    const struct tow_entry *ours, *copy;
    uint64_t start;
};

static tow_status add_section(void *arg, const struct tow_box *part)
{
    const struct cutting *cutting = arg;
    struct tow_snapshot *snapshot = cutting->snapshot;
    struct tow_tile piece;
    tow_piece_of(&piece, part, cutting->ours, cutting->copy);
    if (!tow_grow(&snapshot->sections, &snapshot->section_capacity, snapshot->section_count + 1,
                  sizeof(*snapshot->sections)))
        return tow_fail_memory();
    snapshot->sections[snapshot->section_count++] =
        (struct tow_snapshot_section){cutting->start + (uint64_t)piece.start[TOW_FAR],
                                      tow_piece_bytes(&piece), snapshot->pieces.size};
    tow_put(&snapshot->pieces, &piece, tow_tile_size(&piece));
    return snapshot->pieces.failed ? tow_fail_memory() : TOW_OK;
}

tow_status tow_snapshot_open(struct tow_snapshot *snapshot, const tow_tensors *set,
                             const char *const *dtypes)
{
    size_t count = set->catalog.count;
    tow_tensor *copies = calloc(count + 1, sizeof(*copies));
    snapshot->starts = calloc(count + 1, sizeof(*snapshot->starts));
    tow_status status =
        copies && snapshot->starts ? make_set(snapshot, set, dtypes, copies) : tow_fail_memory();
    free(copies);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        struct cutting cutting = {snapshot, &set->catalog.entries[i],
                                  &snapshot->set->catalog.entries[i], snapshot->starts[i]};
        struct tow_box box = tow_box_of(cutting.ours);
        if (cutting.ours->tie == i && cutting.ours->area != TOW_NO_INDEX)
            status = tow_cut_box(&box, tow_max(cutting.ours->item_size, cutting.copy->item_size),
                                 add_section, &cutting);
    }
    return status;
}

tow_status tow_snapshot_check_dtypes(const struct tow_snapshot *snapshot, const tow_tensors *set,
                                     const char *const *dtypes)
{
    for (uint32_t i = 0; i < set->catalog.count; i++) {
        const struct tow_entry *copy = &snapshot->set->catalog.entries[i];
        if (strcmp(copy->dtype, dtype_wanted(set, dtypes, i)) != 0)
            return tow_fail_tensor(TOW_ERR_INVALID, copy->name,
                                   "has been published as %.60s, and so cannot be as %.60s now",
                                   copy->dtype, dtype_wanted(set, dtypes, i));
    }
    return TOW_OK;
}

static void free_era(const struct tow_snapshot *snapshot, struct tow_era *era)
{
    for (size_t i = 0; era->changes && i < snapshot->section_count; i++)
        tow_changes_free(era->changes[i]);
    free((void *)era->changes);
}

static void keep_eras(struct tow_snapshot *snapshot, size_t count)
{
    while (snapshot->era_count > count)
        free_era(snapshot, &snapshot->eras[--snapshot->era_count]);
}

static void add_era(struct tow_snapshot *snapshot, struct tow_era era)
{
    for (size_t i = 0; i < snapshot->section_count; i++) {
        era.bytes += tow_changes_size(era.changes[i]);
        era.dense_bytes += tow_changes_are_dense(era.changes[i]) ? snapshot->sections[i].bytes : 0;
    }
    size_t kept = 0;
    for (uint64_t bytes = era.bytes; kept < tow_min(snapshot->era_count, TOW_DELTA_VERSIONS - 1);
         kept++) {
        if ((bytes += snapshot->eras[kept].bytes) > tow_max(snapshot->size / HISTORY_PART, TOW_MIB))
            break;
    }
    keep_eras(snapshot, kept);
    memmove(&snapshot->eras[1], snapshot->eras, snapshot->era_count++ * sizeof(era));
    snapshot->eras[0] = era;
}

/* What the threads of one refresh share. */
struct refresh {
    struct tow_snapshot *snapshot;
    tow_tensors *set;
    struct tow_changes **changes; /* NULL if nothing is compared */
    _Atomic size_t next;          /* section */
    atomic_bool has_failed;
    struct tow_fault fault; /* belongs to the thread that has set `has_failed` */
};

static tow_status refresh_section(struct refresh *refresh, size_t index, struct tow_tray *tray,
                                  void *scratch)
{
    const struct tow_snapshot *snapshot = refresh->snapshot;
    const struct tow_snapshot_section *section = &snapshot->sections[index];
    struct tow_reader described = tow_reader_of(snapshot->pieces.data, snapshot->pieces.size);
    struct tow_tile piece;
    tow_get_part(&described, section->piece);
    tow_piece_next(&described, &piece);
    char *fresh, *kept = snapshot->memory + section->start;
    tow_status status = tow_tray_load(tray, &piece, &fresh);
    if (status != TOW_OK)
        return tow_fail_tensor(status, piece.entry[TOW_NEAR]->name, "cannot be copied: %s",
                               tow_last_error());
    if (refresh->changes)
        refresh->changes[index] = tow_changes_take(kept, fresh, tow_tile_elements(&piece),
                                                   piece.entry[TOW_FAR]->item_size, scratch);
    else
        memcpy(kept, fresh, section->bytes);
    return TOW_OK;
}

static void *refresh_sections(void *arg)
{
    struct refresh *refresh = arg;
    struct tow_tray tray = {refresh->set};
    void *scratch = malloc(tow_changes_room(TOW_BATCH_SIZE));
    tow_status status = scratch ? TOW_OK : tow_fail_memory();
    for (size_t index; status == TOW_OK && !refresh->has_failed &&
                       (index = refresh->next++) < refresh->snapshot->section_count;)
        status = refresh_section(refresh, index, &tray, scratch);
    if (status != TOW_OK && !atomic_exchange(&refresh->has_failed, true))
        tow_fault_keep(&refresh->fault, status);
    tow_slots_memory_destroy(&tray.memory);
    free(scratch);
    return NULL;
}

tow_status tow_snapshot_refresh(struct tow_snapshot *snapshot, tow_tensors *set, uint64_t base)
{
    struct tow_era era = {base, base ? calloc(snapshot->section_count + 1, sizeof(void *)) : NULL};
    struct refresh refresh = {snapshot, set, era.changes};
    pthread_t threads[THREADS_MAX];
    size_t started = 0;
    size_t wanted = tow_min(tow_min(tow_cpu_count(), THREADS_MAX), snapshot->size / THREAD_BYTES);
    while (started + 1 < wanted &&
           tow_thread_start(&threads[started], "tow-publish", refresh_sections, &refresh) == TOW_OK)
        started++;
    refresh_sections(&refresh);
    while (started)
        pthread_join(threads[--started], NULL);
    if (era.changes && !refresh.has_failed) {
        add_era(snapshot, era);
    } else {
        free_era(snapshot, &era);
        keep_eras(snapshot, 0);
    }
    return tow_fault_raise(&refresh.fault);
}

tow_status tow_snapshot_close(struct tow_snapshot *snapshot)
{
    tow_status status = snapshot->set ? tow_scope_close(snapshot->set->scope) : TOW_OK;
    if (status != TOW_OK)
        return status;
    if (snapshot->set)
        tow_ref_put(&snapshot->set->ref);
    keep_eras(snapshot, 0);
    tow_free(snapshot->memory);
    free(snapshot->starts);
    free(snapshot->sections);
    free(snapshot->pieces.data);
    *snapshot = (struct tow_snapshot){0};
    return TOW_OK;
}

size_t tow_snapshot_age(const struct tow_snapshot *snapshot, uint64_t base)
{
    for (size_t i = 0; i < snapshot->era_count; i++) {
        if (snapshot->eras[i].base == base)
            return i + 1;
    }
    return SIZE_MAX;
}

bool tow_snapshot_favours(const struct tow_snapshot *snapshot, uint64_t base)
{
    size_t age = tow_snapshot_age(snapshot, base);
    bool favours = age != SIZE_MAX;
    for (size_t i = 0; favours && i < age; i++)
        favours = snapshot->eras[i].dense_bytes <= snapshot->size / 2;
    return favours;
}

static int locate(const void *byte, const void *section)
{
    const struct tow_snapshot_section *it = section;
    uint64_t at = *(const uint64_t *)byte;
    return at < it->start ? -1 : at >= it->start + it->bytes;
}

void tow_snapshot_mark(const struct tow_snapshot *snapshot, size_t age, struct tow_element_run run,
                       uint64_t *bits, uint64_t at)
{
    const struct tow_snapshot_section *section =
        bsearch(&run.start, snapshot->sections, snapshot->section_count, sizeof(*section), locate);
    uint64_t first = (run.start - section->start) / run.item;
    for (uint64_t left = run.count; left; section++, first = 0) {
        uint64_t count = tow_min(left, section->bytes / run.item - first);
        for (size_t i = 0; i < age; i++)
            tow_changes_mark(snapshot->eras[i].changes[section - snapshot->sections], first,
                             first + count, bits, at);
        left -= count;
        at += count;
    }
}
