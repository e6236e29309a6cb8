#include "support/store.h"

#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* A device is a descriptor. Its file has no name, and is in the working directory because /tmp may
 * lack O_DIRECT. */
static struct {
    int device, backing;
} made[256];
static size_t made_count;

static int unnamed_file(size_t size)
{
    int fd = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    assert_true(fd >= 0 && made_count < TOW_COUNT(made));
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    return fd;
}

static uint64_t create_file(size_t size)
{
    int fd = unnamed_file(size);
    made[made_count].backing = made[made_count].device = fd;
    return (uint64_t)made[made_count++].device;
}

/* Another process may take the free device first. */
static int attach_loop(int backing)
{
    int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC), fd = -1;
    struct loop_config config = {.fd = (unsigned)backing, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    for (int number; fd < 0 && (number = ioctl(control, LOOP_CTL_GET_FREE)) >= 0;) {
        char path[32];
        snprintf(path, sizeof(path), "/dev/loop%d", number);
        fd = open(path, O_RDWR | O_DIRECT | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
            break;
        bool taken = errno == EBUSY;
        tow_close(&fd);
        if (!taken)
            break;
    }
    tow_close(&control);
    return fd;
}

static uint64_t create_loop(size_t size)
{
    made[made_count].backing = unnamed_file(size);
    made[made_count].device = attach_loop(made[made_count].backing);
    assert_true(made[made_count].device >= 0);
    return (uint64_t)made[made_count++].device;
}

static bool loop_possible(void)
{
    int backing = unnamed_file(MIB), fd = attach_loop(backing);
    bool possible = fd >= 0;
    if (!possible)
        printf("This machine makes no loop device.\n");
    tow_close(&fd);
    tow_close(&backing);
    return possible;
}

static const char *by_descriptor(uint64_t device)
{
    return "";
}

static const char *by_path(uint64_t device)
{
    static char mode[64];
    snprintf(mode, sizeof(mode), "rw,direct:/proc/self/fd/%lu", device);
    return mode;
}

static int backing_of(uint64_t device)
{
    for (size_t i = 0; i < made_count; i++) {
        if ((uint64_t)made[i].device == device)
            return made[i].backing;
    }
    return -1;
}

static void read_file(uint64_t device, uint64_t offset, void *bytes, size_t size)
{
    assert_int_equal(pread(backing_of(device), bytes, size, (off_t)offset), size);
}

static void write_file(uint64_t device, uint64_t offset, const void *bytes, size_t size)
{
    assert_int_equal(pwrite(backing_of(device), bytes, size, (off_t)offset), size);
}

static void clear(void)
{
    for (; made_count; made_count--) {
        if (made[made_count - 1].device != made[made_count - 1].backing)
            close(made[made_count - 1].device);
        close(made[made_count - 1].backing);
    }
}

static bool cufile_possible(void)
{
    tow_agent *agent;
    assert_ok(tow_agent_create("probe", (tow_setting[]){{"routes", "self"}, {0}}, &agent));
    bool possible = tow_storage_configure(agent, "cufile", NULL) == TOW_OK;
    if (!possible)
        printf("This machine has no cuFile: %s\n", tow_last_error());
    assert_ok(tow_agent_destroy(agent));
    return possible;
}

#define BYTES .read = read_file, .write = write_file, .clear = clear
#define FILES .route = "file", BYTES

const struct store file_store = {TOW_MEM_FILE, FILES, .create = create_file,
                                 .describe = by_descriptor};
const struct store direct_store = {TOW_MEM_FILE, FILES, .create = create_file, .describe = by_path};
const struct store cufile_store = {
    TOW_MEM_FILE,          "cufile",           BYTES, .possible = cufile_possible,
    .create = create_file, .describe = by_path};
const struct store loop_store = {TOW_MEM_BLOCK, FILES, .possible = loop_possible,
                                 .create = create_loop, .describe = by_descriptor};
