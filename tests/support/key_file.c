#include "support/key_file.h"

#include "support/check.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

const char *key_file_of_bytes(const void *bytes, size_t size)
{
    static char path[64];
    int fd = memfd_create("key", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), fd);
    return path;
}

const char *key_file_of(const char *text)
{
    return text ? key_file_of_bytes(text, strlen(text)) : NULL;
}
