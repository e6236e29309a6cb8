#include "devices/host/maps.h"

#include "base/error.h"
#include "devices/host/maps_file.h"
#include "devices/host/maps_probe.h"

#include <limits.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

/* PROCMAP_QUERY. */
struct mapping_query {
    uint64_t size, query_flags, query_address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define MAPPING_QUERY _IOWR('f', 17, struct mapping_query)
enum {
    READABLE = 1,
    WRITABLE = 2,
    SHARED = 8,
    OR_THE_NEXT = 16
};

struct line {
    struct tow_mapping mapping;
    const char *path;
};

struct tow_maps {
    struct tow_mapping last;
    bool last_was_reused;
    size_t lookups;
    struct tow_writer text;
    bool text_is_whole;
    struct line *lines;
    size_t count, capacity;
};

static atomic_bool lacks_query;
static _Thread_local char recent_path[256];

/* TOW_ERR_UNSUPPORTED if the kernel does not answer. */
static tow_status query(uint64_t address, struct tow_mapping *mapping, char *path)
{
    struct mapping_query query = {.size = sizeof(query),
                                  .query_flags = OR_THE_NEXT,
                                  .query_address = address,
                                  .name_size = PATH_MAX,
                                  .name = (uintptr_t)path};
    path[0] = '\0';
    if (lacks_query)
        return TOW_ERR_UNSUPPORTED;
    if (ioctl(tow_maps_file_fd(), MAPPING_QUERY, &query) != 0) {
        if (errno == ENOTTY)
            lacks_query = true;
        return errno == ENOENT ? TOW_ERR_NOT_FOUND : TOW_ERR_UNSUPPORTED;
    }
    *mapping = (struct tow_mapping){.start = query.start,
                                    .end = query.end,
                                    .device = makedev(query.major, query.minor),
                                    .inode = query.inode,
                                    .offset = query.offset,
                                    .readable = query.flags & READABLE,
                                    .writable = query.flags & WRITABLE,
                                    .shared = query.flags & SHARED,
                                    .anonymous = !(query.flags & SHARED) && !query.inode};
    tow_mapping_classify(mapping, path);
    return TOW_OK;
}

/* It also tries the probes out, so that the first registration need not. */
void tow_maps_prepare(void)
{
    char path[PATH_MAX];
    if (tow_maps_file_fd() < 0 && tow_maps_file_keep() == TOW_OK &&
        query(0, &(struct tow_mapping){0}, path) == TOW_ERR_UNSUPPORTED)
        tow_probes_work();
}

tow_status tow_maps_open(struct tow_maps **maps)
{
    tow_status status = tow_maps_file_keep();
    if (status != TOW_OK)
        return status;
    if (!(*maps = malloc(sizeof(**maps)))) /* glibc's calloc() passes its quickest cache by */
        return tow_fail_memory();
    **maps = (struct tow_maps){0};
    return TOW_OK;
}

void tow_maps_close(struct tow_maps *maps)
{
    free(maps->text.data);
    free(maps->lines);
    free(maps);
}

/* The first reading stops once it is past `address`, and a second takes everything. */
static tow_status read_text(struct tow_maps *maps, uint64_t address)
{
    bool whole = maps->text.size;
    maps->text.size = maps->count = 0;
    tow_status status = tow_maps_file_read(whole ? UINT64_MAX : address, &maps->text);
    if (status != TOW_OK)
        return status;
    tow_put_u8(&maps->text, 0);
    if (maps->text.failed)
        return tow_fail_memory();
    char *rest = (char *)maps->text.data;
    for (char *text; (text = strsep(&rest, "\n")) && *text;) {
        if (!tow_grow(&maps->lines, &maps->capacity, maps->count + 1, sizeof(*maps->lines)))
            return tow_fail_memory();
        struct line *line = &maps->lines[maps->count++];
        line->path = tow_mapping_parse(text, &line->mapping);
    }
    maps->text_is_whole = whole;
    return TOW_OK;
}

static bool text_reaches(const struct tow_maps *maps, uint64_t address)
{
    return maps->count && address < maps->lines[maps->count - 1].mapping.end;
}

static tow_status find_in_text(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping,
                               char *path)
{
    tow_status status =
        maps->text_is_whole || text_reaches(maps, address) ? TOW_OK : read_text(maps, address);
    if (status != TOW_OK)
        return status;
    size_t low = 0;
    for (size_t high = maps->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (maps->lines[middle].mapping.end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == maps->count)
        return TOW_ERR_NOT_FOUND;
    *mapping = maps->lines[low].mapping;
    tow_text_copy(path, PATH_MAX, maps->lines[low].path);
    return TOW_OK;
}

tow_status tow_maps_next(struct tow_maps *maps, uint64_t address, struct tow_mapping *mapping)
{
    char path[PATH_MAX];
    tow_status status = query(address, mapping, path);
    return status == TOW_ERR_UNSUPPORTED ? find_in_text(maps, address, mapping, path) : status;
}

static tow_status find(struct tow_maps *maps, uint64_t start, uint64_t end, bool glances,
                       struct tow_mapping *mapping, char *path)
{
    tow_status status = query(start, mapping, path);
    if (status == TOW_ERR_UNSUPPORTED && !text_reaches(maps, start) && tow_probes_work())
        status = tow_probe_mapping(start, end, glances, mapping, path);
    if (status == TOW_ERR_UNSUPPORTED)
        status = find_in_text(maps, start, mapping, path);
    return status == TOW_OK && start < mapping->start ? TOW_ERR_NOT_FOUND : status;
}

/* Whether to find the whole mapping, which costs more than a glance but answers for every range in
 * it. A long list tries that ever more rarely, and keeps doing it while it pays. */
static bool is_worth_a_full_look(struct tow_maps *maps)
{
    size_t number = ++maps->lookups;
    return maps->last_was_reused || (number >= 4 && (number & (number - 1)) == 0);
}

static tow_status find_or_reuse(struct tow_maps *maps, uint64_t start, uint64_t end, bool glances,
                                struct tow_mapping *mapping)
{
    if (start >= maps->last.start && start < maps->last.end) {
        *mapping = maps->last;
        maps->last_was_reused = true;
        return TOW_OK;
    }
    glances &= !is_worth_a_full_look(maps);
    maps->last_was_reused = false;
    char path[PATH_MAX];
    tow_status status = find(maps, start, end, glances, mapping, path);
    if (status == TOW_OK)
        maps->last = *mapping;
    if (status == TOW_OK && mapping->shared)
        tow_text_copy(recent_path, sizeof(recent_path), path);
    return status;
}

tow_status tow_maps_find(struct tow_maps *maps, uint64_t start, uint64_t end,
                         struct tow_mapping *mapping)
{
    return find_or_reuse(maps, start, end, false, mapping);
}

tow_status tow_maps_glance(struct tow_maps *maps, uint64_t start, uint64_t end,
                           struct tow_mapping *mapping)
{
    return find_or_reuse(maps, start, end, true, mapping);
}

tow_status tow_maps_find_file(uint64_t address, struct tow_mapping *mapping, char *path)
{
    struct tow_maps *maps;
    tow_status status = tow_maps_open(&maps);
    if (status != TOW_OK)
        return status;
    status = find(maps, address, address + 1, false, mapping, path);
    tow_maps_close(maps);
    return status;
}

const char *tow_maps_recent_path(void)
{
    return recent_path;
}
