#include "devices/host/mapping.h"

#include "base/os.h"

#include <sys/sysmacros.h>

static bool begins(const char *text, const char *prefix)
{
    return *text == *prefix && strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_driver(const char *path)
{
    return begins(path, "/dev/") && !begins(path, "/dev/shm/") && !begins(path, "/dev/zero") &&
           !begins(path, "/dev/hugepages");
}

static enum tow_backing backing_of(const struct tow_mapping *mapping, const char *path)
{
    if (begins(path, "/memfd:"))
        return TOW_BACKED_BY_MEMFD;
    if (begins(path, "/anon_hugepage"))
        return TOW_BACKED_BY_HUGE_PAGES;
    if (begins(path, "/SYSV"))
        return mapping->start % TOW_HUGE_PAGE || mapping->end % TOW_HUGE_PAGE
                   ? TOW_BACKED_BY_MEMORY
                   : TOW_BACKED_BY_HUGE_PAGES;
    bool nameless = mapping->anonymous || begins(path, "/dev/zero") || begins(path, "[anon_shmem:");
    return nameless || mapping->driver_owned ? TOW_BACKED_BY_MEMORY : TOW_BACKED_BY_FILE;
}

void tow_mapping_classify(struct tow_mapping *mapping, const char *path)
{
    mapping->driver_owned = is_driver(path);
    mapping->backing = backing_of(mapping, path);
}

/* Reads a number and steps over the separator after it. */
static uint64_t take_number(const char **text, int base)
{
    char *end;
    uint64_t value = strtoull(*text, &end, base);
    *text = end + (*end != '\0');
    return value;
}

/* "start-end rwxs offset major:minor inode   path" */
const char *tow_mapping_parse(const char *line, struct tow_mapping *mapping)
{
    *mapping = (struct tow_mapping){.start = take_number(&line, 16)};
    mapping->end = take_number(&line, 16);
    if (strnlen(line, 5) == 5) {
        mapping->readable = line[0] == 'r';
        mapping->writable = line[1] == 'w';
        mapping->shared = line[3] == 's';
        line += 5;
    }
    mapping->offset = take_number(&line, 16);
    unsigned major = (unsigned)take_number(&line, 16);
    unsigned minor = (unsigned)take_number(&line, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = take_number(&line, 10);
    mapping->anonymous = !mapping->shared && !mapping->inode;
    line += strspn(line, " ");
    tow_mapping_classify(mapping, line);
    return line;
}
