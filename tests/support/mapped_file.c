#include "support/mapped_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A line is "start-end rights offset major:minor inode path". */
static struct stat file_at(pid_t pid, uint64_t address)
{
    char line[512], *rest;
    struct stat file = {0};
    snprintf(line, sizeof(line), "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    while (maps && fgets(line, sizeof(line), maps)) {
        if (strtoull(line, &rest, 16) != address)
            continue;
        for (int skipped = 0; skipped < 3; skipped++)
            strsep(&rest, " ");
        unsigned major = (unsigned)strtoul(rest, &rest, 16);
        file.st_dev = makedev(major, (unsigned)strtoul(rest + 1, &rest, 16));
        file.st_ino = strtoull(rest, NULL, 10);
    }
    if (maps)
        fclose(maps);
    return file;
}

int mapped_file_open(const struct remote *owner, uint64_t address)
{
    pid_t pid = owner->agent ? getpid() : owner->pid;
    struct stat wanted = file_at(pid, address), file;
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *listing = opendir(path);
    int fd = -1;
    for (struct dirent *entry; listing && fd < 0 && (entry = readdir(listing));) {
        if (fstatat(dirfd(listing), entry->d_name, &file, 0) == 0 && file.st_dev == wanted.st_dev &&
            file.st_ino == wanted.st_ino)
            fd = openat(dirfd(listing), entry->d_name, O_RDWR | O_CLOEXEC);
    }
    if (listing)
        closedir(listing);
    assert_true(fd >= 0);
    return fd;
}
