#include "memory/kinds/host.h"

#include "base/copy.h"
#include "base/error.h"
#include "base/os.h"
#include "memory/kinds/host_adopt.h"
#include "memory/kinds/host_alloc.h"
#include "memory/kinds/maps.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static tow_status host_query(char *detail, size_t size)
{
    snprintf(detail, size, "%s streaming stores, %u cores", tow_copy_kernels()->name,
             tow_cpu_count());
    return TOW_OK;
}

static tow_status inspect(void **scratch, uint64_t address, uint64_t length,
                          struct tow_facts *facts)
{
    *facts = (struct tow_facts){.writable = true, .base = address, .size = length};
    struct tow_maps *maps = *scratch;
    tow_status status = maps ? TOW_OK : tow_maps_open(&maps);
    if (status != TOW_OK) /* without /proc, take the caller's word */
        return status == TOW_ERR_UNSUPPORTED ? TOW_OK : status;
    *scratch = maps;

    struct tow_mapping mapping;
    for (uint64_t at = address; at < address + length; at = mapping.end) {
        status = tow_maps_find(maps, at, &mapping, NULL);
        if (status == TOW_ERR_NOT_FOUND || (status == TOW_OK && !mapping.readable))
            return tow_fail(TOW_ERR_INVALID, "no readable host memory is mapped at %#lx%s", at,
                            tow_type_of(&(tow_block){at}) == TOW_MEM_CUDA ? ", which is a GPU's"
                                                                          : "");
        if (status != TOW_OK)
            return status;
        uint64_t offset = mapping.offset + (address - mapping.start);
        if (at == address) {
            facts->base = mapping.start;
            facts->anonymous = true;
        }
        if (at == address && mapping.shared) {
            facts->shared = true;
            facts->file_device = mapping.device;
            facts->file_inode = mapping.inode;
            facts->file_offset = offset;
        }
        facts->size = mapping.end - facts->base;
        facts->anonymous &= !mapping.shared && !mapping.inode;
        facts->writable &= mapping.writable;
        facts->driver_owned |= mapping.driver_owned;
        facts->shared &= mapping.shared && !mapping.driver_owned &&
                         mapping.device == facts->file_device &&
                         mapping.inode == facts->file_inode && offset == facts->file_offset;
    }
    tow_host_recognise(address, length, facts);
    return TOW_OK;
}

/* A range with unaligned ends has only its whole pages adopted. */
static tow_status host_detect(void **scratch, uint64_t address, uint64_t length,
                              struct tow_facts *facts)
{
    tow_status status = inspect(scratch, address, length, facts);
    if (status != TOW_OK || facts->shared || facts->anonymous)
        return status;
    uint64_t page = (uint64_t)getpagesize();
    uint64_t head = -address % page, tail = (address + length) % page;
    struct tow_facts inner;
    if (head + tail < length && tow_host_has_adopted(address, address + length) &&
        inspect(scratch, address + head, length - head - tail, &inner) == TOW_OK && inner.shared) {
        facts->shared = true;
        facts->file_device = inner.file_device;
        facts->file_inode = inner.file_inode;
        facts->file_offset = inner.file_offset;
        facts->head = (uint32_t)head;
        facts->tail = (uint32_t)tail;
    }
    return TOW_OK;
}

static void host_detect_end(void *scratch)
{
    if (scratch)
        tow_maps_close(scratch);
}

static bool is_the_file(const struct stat *file, const struct tow_facts *facts)
{
    return S_ISREG(file->st_mode) && file->st_dev == facts->file_device &&
           file->st_ino == facts->file_inode;
}

/* Looks first, since opening something else could have effects, and after, since it may change. */
static int open_if_the_file(int directory, const char *path, const struct tow_facts *facts)
{
    struct stat file;
    if (fstatat(directory, path, &file, 0) != 0 || !is_the_file(&file, facts))
        return -1;
    int fd =
        openat(directory, path, (facts->writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && (fstat(fd, &file) != 0 || !is_the_file(&file, facts)))
        tow_close(&fd);
    return fd;
}

static int open_by_mapping(uint64_t address, const struct tow_facts *facts)
{
    struct tow_maps *maps;
    struct tow_mapping mapping;
    char path[PATH_MAX];
    if (tow_maps_open(&maps) != TOW_OK)
        return -1;
    tow_status status = tow_maps_find(maps, address, &mapping, path);
    tow_maps_close(maps);
    if (status != TOW_OK)
        return -1;
    int fd = open_if_the_file(AT_FDCWD, path, facts);
    if (fd >= 0)
        return fd;
    /* This finds even a deleted file, but takes privileges. */
    snprintf(path, sizeof(path), "/proc/self/map_files/%lx-%lx", mapping.start, mapping.end);
    return open_if_the_file(AT_FDCWD, path, facts);
}

static int open_by_descriptor(const struct tow_facts *facts)
{
    DIR *directory = opendir("/proc/self/fd");
    int fd = -1;
    if (!directory)
        return -1;
    for (struct dirent *entry; fd < 0 && (entry = readdir(directory));)
        fd = open_if_the_file(dirfd(directory), entry->d_name, facts);
    closedir(directory);
    return fd;
}

static tow_status host_open_shared(uint64_t address, const struct tow_facts *facts, int *fd)
{
    *fd = open_by_mapping(address + facts->head, facts);
    if (*fd < 0)
        *fd = open_by_descriptor(facts);
    if (*fd < 0)
        return tow_fail(TOW_ERR_NOT_FOUND, "its file has neither a name nor an open descriptor");
    struct statfs system;
    if (fstatfs(*fd, &system) == 0 &&
        (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC))
        return TOW_OK;
    tow_close(fd);
    return tow_fail(TOW_ERR_UNSUPPORTED, "its file is on neither tmpfs nor hugetlbfs");
}

const struct tow_kind tow_host_kind = {
    .type = TOW_MEM_HOST,
    .usual_method = TOW_ALLOC_TRANSPARENT,
    .query = host_query,
    .detect = host_detect,
    .detect_end = host_detect_end,
    .open_shared = host_open_shared,
    .identify = tow_host_identify,
    .alloc = tow_host_alloc,
    .free = tow_host_free,
    .advise = tow_host_advise,
    .adopt = tow_host_adopt,
    .disown = tow_host_disown,
    .has_adopted = tow_host_has_adopted,
};
