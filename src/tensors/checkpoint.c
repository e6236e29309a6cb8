/* The calls of towline/checkpoint.h, which make a set of the tensors in a checkpoint's files. */
#include "tensors/checkpoint/format.h"
#include "tensors/checkpoint/location.h"
#include "tensors/set.h"

/* The starts of this many files are read at once, so that an object store's delays overlap. A
 * header that is longer than such a start takes a second read. */
#define FILES_AT_ONCE 32
#define START_BYTES (256 * TOW_KIB)

struct opening {
    tow_tensors *set;
    struct tow_shelf *shelf;
    bool has_index; /* which is then file number 0 */
    struct tow_index index;
    size_t next; /* the first listing of the next file */
    size_t file_of_capacity;
};

/* Each entry has an area of its own, since no two are tied. Its origin is its offset in the file.
 */
static tow_status add_entry(struct opening *opening, const struct tow_record *record, size_t file,
                            uint64_t data_start)
{
    tow_tensors *set = opening->set;
    uint32_t index = set->catalog.count;
    if (!tow_grow(&set->file_of, &opening->file_of_capacity, (size_t)index + 1, sizeof(uint32_t)))
        return tow_fail_memory();
    tow_tensor tensor = {record->name, record->dtype, record->item_size, .rank = record->rank,
                         .shape = record->shape};
    tow_status status = tow_catalog_add(&set->catalog, &tensor);
    if (status != TOW_OK)
        return status;
    struct tow_entry *entry = &set->catalog.entries[index];
    entry->area = record->begin == record->end ? TOW_NO_INDEX : index;
    entry->origin = data_start + record->begin;
    entry->type = (uint8_t)opening->shelf->type;
    entry->tie = index;
    entry->next_tied = TOW_NO_INDEX;
    set->file_of[index] = (uint32_t)file;
    return TOW_OK;
}

/* How many listings, from number `first` on, name the same file. */
static size_t count_alike(const struct tow_index *index, size_t first)
{
    size_t end = first + 1;
    while (end < index->count && strcmp(index->at[end].file, index->at[first].file) == 0)
        end++;
    return end - first;
}

static int by_name(const void *name, const void *listing)
{
    return strcmp(name, ((const struct tow_listing *)listing)->name);
}

/* The index says which tensors count: a file may have others, such as a copy of another file's. */
static tow_status add_listed(struct opening *opening, const struct tow_header *header, size_t file,
                             uint64_t data_start)
{
    const struct tow_listing *listings = &opening->index.at[opening->next];
    size_t count = count_alike(&opening->index, opening->next);
    bool *is_found = calloc(count, sizeof(bool));
    tow_status status = is_found ? TOW_OK : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < header->count; i++) {
        const struct tow_listing *listing =
            bsearch(header->at[i].name, listings, count, sizeof(*listings), by_name);
        if (!listing)
            continue;
        is_found[listing - listings] = true;
        status = add_entry(opening, &header->at[i], file, data_start);
    }
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        if (!is_found[i])
            status = tow_fail(TOW_ERR_BAD_DATA,
                              "it lacks the tensor \"%.120s\", which the index says is there",
                              listings[i].name);
    }
    free(is_found);
    opening->next += count;
    return status;
}

static tow_status add_header(struct opening *opening, size_t file, const char *bytes,
                             uint64_t data_start)
{
    struct tow_header header = {0};
    tow_status status =
        tow_header_read(bytes, data_start, opening->shelf->files[file].size, &header);
    if (status == TOW_OK && opening->has_index)
        status = add_listed(opening, &header, file, data_start);
    for (size_t i = 0; status == TOW_OK && !opening->has_index && i < header.count; i++)
        status = add_entry(opening, &header.at[i], file, data_start);
    tow_header_destroy(&header);
    return status;
}

/* `start` has the file's first START_BYTES. */
static tow_status add_file(struct opening *opening, size_t file, const char *start)
{
    const struct tow_shelf *shelf = opening->shelf;
    const char *path = shelf->files[file].path;
    uint64_t data_start;
    tow_status status = tow_header_measure(start, shelf->files[file].size, &data_start);
    if (status != TOW_OK)
        return tow_shelf_blame(shelf, path, status);
    char *longer = NULL;
    if (data_start > START_BYTES)
        status = tow_shelf_fetch(shelf, file, 1, data_start, &longer);
    if (status == TOW_OK)
        status = tow_shelf_blame(shelf, path,
                                 add_header(opening, file, longer ? longer : start, data_start));
    free(longer);
    return status;
}

static tow_status add_files(struct opening *opening)
{
    const struct tow_shelf *shelf = opening->shelf;
    tow_status status = TOW_OK;
    for (size_t first = opening->has_index; status == TOW_OK && first < shelf->count;
         first += FILES_AT_ONCE) {
        size_t count = tow_min(shelf->count - first, FILES_AT_ONCE);
        char *starts = NULL;
        status = tow_shelf_fetch(shelf, first, count, START_BYTES, &starts);
        for (size_t i = 0; status == TOW_OK && i < count; i++)
            status = add_file(opening, first + i, starts + i * START_BYTES);
        free(starts);
    }
    return status;
}

static tow_status read_index(struct opening *opening)
{
    const struct tow_shelf *shelf = opening->shelf;
    const struct tow_shelved *file = &shelf->files[0];
    if (file->size > TOW_CHECKPOINT_JSON_MAX)
        return tow_shelf_blame(shelf, file->path,
                               tow_fail(TOW_ERR_LIMIT, "it has %lu bytes, and an index at most %d",
                                        file->size, TOW_CHECKPOINT_JSON_MAX));
    char *text = NULL;
    tow_status status = tow_shelf_fetch(shelf, 0, 1, file->size, &text);
    if (status == TOW_OK)
        status =
            tow_shelf_blame(shelf, file->path, tow_index_read(text, file->size, &opening->index));
    free(text);
    return status;
}

static tow_status open_listed_files(struct opening *opening)
{
    struct tow_shelf *shelf = opening->shelf;
    const struct tow_index *index = &opening->index;
    const char *path = shelf->files[0].path, *slash = strrchr(path, '/');
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < index->count; i += count_alike(index, i)) {
        const char *name = index->at[i].file;
        name += strncmp(name, "./", 2) == 0 ? 2 : 0; /* which a key would take literally */
        if (shelf->count > TOW_CHECKPOINT_FILES_MAX)
            return tow_shelf_blame(
                shelf, path,
                tow_fail(TOW_ERR_LIMIT, "it names over %d files", TOW_CHECKPOINT_FILES_MAX));
        status = tow_shelf_add(shelf, path, slash ? (size_t)(slash + 1 - path) : 0, name);
    }
    return status == TOW_OK ? tow_shelf_open(shelf, 1) : status;
}

static tow_status fill(tow_tensors *set, const char *location)
{
    struct opening opening = {set, set->shelf};
    tow_status status = tow_location_open(set->shelf, location);
    opening.has_index = status == TOW_OK && tow_location_is_index(set->shelf);
    if (opening.has_index && (status = read_index(&opening)) == TOW_OK)
        status = open_listed_files(&opening);
    if (status == TOW_OK)
        status = add_files(&opening);
    tow_index_destroy(&opening.index);
    return status == TOW_OK ? tow_catalog_finish(&set->catalog) : status;
}

tow_status tow_checkpoint_open(tow_agent *agent, const char *location,
                               const tow_checkpoint_options *options, tow_tensors **out)
{
    if (!agent || !location || !out)
        return tow_fail_null();
    if (options && options->size < sizeof(*options))
        return tow_fail(TOW_ERR_INVALID,
                        "set options.size to sizeof(tow_checkpoint_options) first");
    tow_tensors *set = tow_set_create(agent);
    if (!set)
        return tow_fail_memory();
    set->is_attached = true;
    /* The scope is empty, and only keeps the agent allocated. */
    tow_status status = tow_scope_create(agent, NULL, 0, NULL, NULL, &set->scope);
    if (status == TOW_OK &&
        !((set->location = strdup(location)) && (set->shelf = malloc(sizeof(*set->shelf)))))
        status = tow_fail_memory();
    if (status == TOW_OK) {
        *set->shelf = (struct tow_shelf){agent, .fills_cache = options && options->fill_cache};
        status = fill(set, location);
    }
    if (status == TOW_OK)
        *out = set;
    else
        tow_ref_put(&set->ref);
    return status;
}

tow_status tow_checkpoint_close(tow_tensors *set)
{
    if (!set)
        return tow_fail_null();
    if (!set->shelf)
        return tow_fail(TOW_ERR_INVALID, "the set of tensors is no checkpoint");
    if (set->forks == tow_fork_count())
        tow_shelf_close(set->shelf);
    return TOW_OK;
}
