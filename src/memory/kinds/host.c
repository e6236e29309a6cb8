#include "memory/kinds/host.h"

#include "base/chain.h"
#include "base/copy.h"
#include "base/error.h"
#include "base/os.h"
#include "memory/kinds/maps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

struct allocation {
    struct tow_chain link;
    void *address;
    size_t size;
    int fd;
};

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tow_chain allocations = {&allocations, &allocations};

static void lock_allocations(void)
{
    pthread_mutex_lock(&allocations_lock);
}

static void unlock_allocations(void)
{
    pthread_mutex_unlock(&allocations_lock);
}

__attribute__((constructor)) static void survive_fork(void)
{
    pthread_atfork(lock_allocations, unlock_allocations, unlock_allocations);
}

static tow_status host_query(char *detail, size_t size)
{
    snprintf(detail, size, "%s streaming stores, %u cores", tow_copy_kernels()->name,
             tow_cpu_count());
    return TOW_OK;
}

static tow_status host_detect(void **scratch, uint64_t address, uint64_t length,
                              struct tow_facts *facts)
{
    *facts = (struct tow_facts){.writable = true};
    struct tow_maps *maps = *scratch;
    tow_status status = maps ? TOW_OK : tow_maps_open(&maps);
    if (status != TOW_OK) /* without /proc, take the caller's word */
        return status == TOW_ERR_UNSUPPORTED ? TOW_OK : status;
    *scratch = maps;

    struct tow_mapping mapping;
    for (uint64_t at = address; at < address + length; at = mapping.end) {
        status = tow_maps_find(maps, at, &mapping, NULL);
        if (status == TOW_ERR_NOT_FOUND || (status == TOW_OK && !mapping.readable))
            return tow_fail(TOW_ERR_INVALID, "no readable host memory is mapped at %#lx", at);
        if (status != TOW_OK)
            return status;
        uint64_t offset = mapping.offset + (address - mapping.start);
        if (at == address && mapping.shared)
            *facts = (struct tow_facts){true, false, true, mapping.device, mapping.inode, offset};
        facts->writable &= mapping.writable;
        facts->driver_owned |= mapping.driver_owned;
        facts->shared &= mapping.shared && !mapping.driver_owned &&
                         mapping.device == facts->file_device &&
                         mapping.inode == facts->file_inode && offset == facts->file_offset;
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
    *fd = open_by_mapping(address, facts);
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

/* Scattered small blocks miss the TLB on every block. Collapsing gives shared memory huge pages
 * even where the system hands none out on a fault, but it skips stretches with no page at all. */
static void prefer_huge_pages(const struct allocation *allocation)
{
    size_t whole = allocation->size / TOW_HUGE_PAGE * TOW_HUGE_PAGE;
    if (!whole)
        return;
    madvise(allocation->address, whole, MADV_HUGEPAGE);
    for (size_t at = 0; at < whole; at += TOW_HUGE_PAGE) {
        if (fallocate(allocation->fd, 0, (off_t)at, 1) != 0 ||
            (madvise((char *)allocation->address + at, TOW_HUGE_PAGE, MADV_COLLAPSE) != 0 &&
             errno != EAGAIN))
            return;
    }
}

static tow_status host_alloc(size_t size, void **address)
{
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 && size / machine.mem_unit > machine.totalram + machine.totalswap)
        return tow_fail(TOW_ERR_NO_MEMORY, "%zu bytes are more than this machine has", size);
    struct allocation *allocation = calloc(1, sizeof(*allocation));
    if (!allocation)
        return tow_fail_memory();
    size_t page = (size_t)getpagesize();
    allocation->size = (size + page - 1) / page * page;
    allocation->fd = -1;
    tow_status status = tow_memfd_create("towline", allocation->size, &allocation->fd);
    if (status == TOW_OK)
        status = tow_map_shared(allocation->fd, allocation->size, true, &allocation->address);
    if (status != TOW_OK) {
        tow_close(&allocation->fd);
        free(allocation);
        return status;
    }
    fcntl(allocation->fd, F_ADD_SEALS, F_SEAL_SEAL);
    prefer_huge_pages(allocation);
    *address = allocation->address;
    lock_allocations();
    tow_chain_append(&allocations, &allocation->link);
    unlock_allocations();
    return TOW_OK;
}

static tow_status host_free(void *address)
{
    struct allocation *found = NULL;
    lock_allocations();
    tow_chain_each (link, &allocations) {
        if (TOW_CONTAINER(link, struct allocation, link)->address == address) {
            found = TOW_CONTAINER(link, struct allocation, link);
            tow_chain_remove(link);
            break;
        }
    }
    unlock_allocations();
    if (!found)
        return tow_fail(TOW_ERR_INVALID, "%p did not come from tow_alloc", address);
    munmap(found->address, found->size);
    close(found->fd);
    free(found);
    return TOW_OK;
}

const struct tow_kind tow_host_kind = {
    .type = TOW_MEM_HOST,
    .query = host_query,
    .detect = host_detect,
    .detect_end = host_detect_end,
    .open_shared = host_open_shared,
    .alloc = host_alloc,
    .free = host_free,
};
