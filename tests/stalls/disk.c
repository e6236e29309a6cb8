#include "stalls/disk.h"

#include "base/util.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define IO_MAX (128 * KIB)

enum {
    FIRST_NODE = FUSE_ROOT_ID + 1,
    HELD_MAX = 4096,
    VALID_SECONDS = 3600
};

/* The start of a request, which is all that its answer needs. */
struct request {
    struct fuse_in_header header;
    union {
        struct fuse_read_in io; /* a write starts with the same fields */
        char name[16];
    };
};

static void reply(int device, const struct request *request, int error, void *body, size_t size)
{
    struct fuse_out_header header = {(uint32_t)(sizeof(header) + size), -error,
                                     request->header.unique};
    if (writev(device, (struct iovec[]){{&header, sizeof(header)}, {body, size}}, 2) < 0 &&
        errno != ENOENT)
        _exit(1);
}

static struct fuse_attr attributes_of(uint64_t node)
{
    mode_t type = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .size = 1 << 30, .mode = type | 0777, .nlink = 1};
}

static void move_bytes(struct disk *disk, int device, const struct request *request)
{
    static char bytes[IO_MAX];
    uint64_t file = request->header.nodeid - FIRST_NODE;
    uint32_t size = request->io.size;
    if (disk->logged < DISK_LOG) {
        disk->log[disk->logged] = request->io.offset;
        disk->logged++;
    }
    disk->bytes[file] += size;
    if (request->header.opcode == FUSE_READ)
        reply(device, request, 0, memset(bytes, (int)file + 1, size), size);
    else
        reply(device, request, 0, &(struct fuse_write_out){size}, sizeof(struct fuse_write_out));
}

/* A file's attributes are never valid for long, so that fstat() asks for them, as on NFS. */
static void answer(struct disk *disk, int device, const struct request *request)
{
    uint64_t node = request->header.nodeid;
    switch (request->header.opcode) {
    case FUSE_INIT: {
        struct fuse_init_out init = {7, 26, .flags = FUSE_BIG_WRITES, .max_write = IO_MAX};
        reply(device, request, 0, &init, sizeof(init));
        break;
    }
    case FUSE_LOOKUP: {
        node = FIRST_NODE + strtoul(request->name, NULL, 10);
        struct fuse_entry_out entry = {node, .entry_valid = VALID_SECONDS,
                                       .attr = attributes_of(node)};
        reply(device, request, 0, &entry, sizeof(entry));
        break;
    }
    case FUSE_GETATTR: {
        struct fuse_attr_out about = {.attr = attributes_of(node)};
        reply(device, request, 0, &about, sizeof(about));
        break;
    }
    case FUSE_STATFS:
        reply(device, request, 0, &(struct fuse_statfs_out){.st.bsize = 4096},
              sizeof(struct fuse_statfs_out));
        break;
    case FUSE_OPEN:
        reply(device, request, 0, &(struct fuse_open_out){0}, sizeof(struct fuse_open_out));
        break;
    case FUSE_READ:
    case FUSE_WRITE:
        move_bytes(disk, device, request);
        break;
    case FUSE_FSYNC:
        disk->syncs[node - FIRST_NODE]++;
        reply(device, request, 0, NULL, 0);
        break;
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        break;
    default:
        reply(device, request, ENOSYS, NULL, 0);
    }
}

static bool is_held(const struct disk *disk, const struct request *request)
{
    uint64_t file = request->header.nodeid - FIRST_NODE;
    uint32_t opcode = request->header.opcode;
    enum disk_stall stall = file < DISK_FILES ? disk->stalls[file] : DISK_WORKS;
    if (opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == FUSE_GETATTR)
        return stall == DISK_STALLS_ALL;
    return opcode == FUSE_FSYNC && stall != DISK_WORKS;
}

/* It dies with the test, which fails whatever the kernel still holds. */
static void serve(struct disk *disk, int device)
{
    static struct request held[HELD_MAX];
    static char buffer[2 * IO_MAX];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (size_t count = 0;;) {
        if (poll(&(struct pollfd){device, POLLIN}, 1, count ? 1 : -1) > 0 && count < HELD_MAX &&
            read(device, buffer, sizeof(buffer)) > 0)
            memcpy(&held[count++], buffer, sizeof(*held));
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            if (is_held(disk, &held[i]))
                held[kept++] = held[i];
            else
                answer(disk, device, &held[i]);
        }
        disk->holding = count = kept;
    }
}

struct disk *disk_start(void)
{
    char path[] = "/tmp/towline-disk-XXXXXX", options[96];
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=%u,group_id=%u", device,
             geteuid(), getegid());
    assert_non_null(mkdtemp(path));
    struct disk *disk = NULL;
    if (device >= 0 && mount("towline", path, "fuse", MS_NOSUID | MS_NODEV, options) == 0) {
        disk = mmap(NULL, sizeof(*disk), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        assert_true(disk != MAP_FAILED);
        pid_t server = fork();
        if (server == 0)
            serve(disk, device);
        assert_true(server > 0);
        disk->server = server;
        assert_true((disk->root = open(path, O_PATH | O_CLOEXEC)) >= 0);
        assert_int_equal(umount2(path, MNT_DETACH), 0);
    }
    if (device >= 0)
        close(device);
    rmdir(path);
    return disk;
}

void disk_stop(struct disk *disk)
{
    kill(disk->server, SIGKILL);
    waitpid(disk->server, NULL, 0);
    close(disk->root);
    munmap(disk, sizeof(*disk));
}

int disk_open(struct disk *disk, unsigned file, int flags)
{
    char name[16];
    snprintf(name, sizeof(name), "%u", file);
    int fd = openat(disk->root, name, O_RDWR | O_CLOEXEC | flags);
    assert_true(fd >= 0);
    return fd;
}

void disk_release(struct disk *disk)
{
    for (size_t i = 0; i < DISK_FILES; i++)
        disk->stalls[i] = DISK_WORKS;
}

void disk_forget(struct disk *disk)
{
    disk->logged = 0;
    for (size_t i = 0; i < DISK_FILES; i++)
        disk->bytes[i] = disk->syncs[i] = 0;
}
