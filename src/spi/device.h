/* A device: where bytes live. There is one for host memory and one for CUDA's. */
#pragma once

#include "base/error.h"

/* The `file_device` of a GPU allocation, whose `file_inode` is its id. */
#define TOW_GPU_FILE UINT64_MAX

enum {
    TOW_DEVICE_MOVES = 1024
};

/* The ways in which virtual GPU memory can be handed to another process, as bits. */
enum {
    TOW_BY_DESCRIPTOR = 1, /* on the same host */
    TOW_BY_FABRIC = 2      /* anywhere in the same NVLink domain */
};

/* What a device knows about a range. */
struct tow_facts {
    bool writable;
    bool driver_owned; /* mapped from a driver, so another process cannot pin its pages */
    /* Touching it may raise SIGBUS, now or later: it maps a file that can shrink or run out of
     * room. Only the kernel may touch it, in a system call or through tow_copy_checked(). */
    bool fragile;
    /* From glance(): `fragile` is only a safe guess, and `base` and `size` are the range's own. */
    bool provisional;
    /* The range is one stretch of a shared file, which the `file_` fields locate. Of adopted
     * memory, the first `head` and the last `tail` bytes are outside the file. */
    bool shared;
    uint32_t head, tail;
    uint64_t file_device, file_inode, file_offset;

    bool anonymous;       /* private memory that maps no file */
    bool pinned, managed; /* by a GPU's driver */
    bool uncached;        /* a file that was opened with O_DIRECT */
    uint8_t exports;      /* of virtual GPU memory: the TOW_BY_ bits that it was created with */
    uint64_t device;
    void *context;       /* the GPU context to use it in */
    uint64_t base, size; /* of the allocation, or else the mappings, that hold it */
    uint64_t id;         /* see identify() */

    /* GPU memory that no context owns, which is virtual or stream-ordered, may get other pages at
     * any time. This identifies the pages at the range's start. For other memory it is 0. */
    uint64_t pages_id;
};

/* What to allocate. */
struct tow_wish {
    size_t size; /* rounded up on return */
    const char *name;
    tow_alloc_method method;
    uint64_t device;
    bool shared;                   /* peers on this host should be able to map it */
    const struct tow_device *host; /* gives a GPU the pages for TOW_ALLOC_PINNED */
};

struct tow_device_move {
    uint64_t to, from, size;
    bool joins; /* on both sides it is in the same allocation as the move before */
};

/* Stands for copies that have been started. It starts as NULL, and is NULL again once poll() or
 * wait() has reported their end. */
struct tow_ticket;

/* A point on a caller's stream. */
struct tow_mark {
    void *context, *event;
};

/* What enter() leaves for leave(). */
struct tow_visit {
    unsigned capture_mode;
};

/* An allocation as another process opens it. It crosses a socket, so its layout is fixed. */
struct tow_share {
    char handle[64];
    uint64_t process, base;
    char gpu[16]; /* the UUID of the GPU that holds it; zeros from an older owner */
};

/* One mapping of virtual GPU memory: the pages of one cuMemCreate, at their address. It crosses a
 * socket, so its layout is fixed. */
struct tow_pages {
    uint64_t start, size;
    uint64_t mapping_id, memory_id; /* other pages at that address never have both the same */
};

static inline bool tow_pages_equal(const struct tow_pages *a, const struct tow_pages *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

/* What another process needs to import such pages. */
struct tow_pages_handle {
    int fd; /* -1 for a fabric handle */
    char fabric[64];
};

struct tow_device {
    tow_memory type;
    tow_alloc_method usual_method;

    /* Writes what the device offers to `detail`, or fails with the reason that it is off. */
    tow_status (*query)(char *detail, size_t size);

    /* Fills in `facts`, or fails if the range is not all this device's. `*scratch` starts as NULL
     * and carries what one call learnt to the next, until detect_end() frees it. */
    tow_status (*detect)(void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts);
    void (*detect_end)(void *scratch);

    /* Quickly gives a number that stays the same only while the address has the same pages, or 0.
     * Unless `name` is NULL, it gets the name that the memory was allocated with. */
    uint64_t (*identify)(uint64_t address, char *name, size_t size);

    tow_status (*alloc)(struct tow_wish *wish, void **address);
    tow_status (*free)(void *address);
    tow_status (*advise)(uint64_t address, uint64_t length, tow_advice advice);

    /* ---- Host memory only. */

    /* Opens what detect() needs, while descriptors are still plentiful. */
    void (*prepare)(void);

    /* As detect(), but quicker, since the facts may be `provisional`. */
    tow_status (*glance)(void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts);

    /* Opens the file behind shared memory, if others can map it. The caller closes `*fd`. For a
     * file of the application's that is an O_PATH descriptor, which leaves its locks alone.
     * TOW_ERR_NO_MEMORY means that a later call may succeed. */
    tow_status (*open_shared)(uint64_t address, const struct tow_facts *facts, int *fd);

    /* Whether the device keeps that file open for as long as the memory exists. */
    bool (*holds_file)(const struct tow_facts *facts);

    /* For memory with an id. A number that changes after any of its pages has been given back to
     * the system, and now and then without that; or 0 if it cannot tell. */
    uint64_t (*edition)(const struct tow_facts *facts);

    /* Makes the whole pages of a range shared, if it can. It blocks, and changes no byte. */
    void (*adopt)(uint64_t start, uint64_t end);

    /* Makes adopted pages private again. Like adopt(), it also lets go of adopted memory that has
     * been unmapped. */
    void (*disown)(uint64_t start, uint64_t end);
    bool (*has_adopted)(uint64_t start, uint64_t end);

    /* ---- GPUs only. Of these, only wait() and settle() wait for the GPU. */

    /* Finds the driver without starting it, which leaves the process free to fork. */
    tow_status (*load)(void);

    /* The PCI address of a GPU, as in "0000:3B:00.0", or NULL if the driver does not give it.
     * `device` is that of detected memory. Only the first call for a GPU asks the driver, and the
     * text lasts as long as the process. */
    const char *(*bus_id)(uint64_t device);

    /* Readies a range for transfers: from now on the driver's calls that are named as synchronous,
     * such as cudaMemset, do not return before their bytes have landed there. */
    tow_status (*sync_memops)(uint64_t address, const struct tow_facts *facts);

    /* Whether the start of a range has other pages now than when detect() gave its facts. */
    bool (*is_remapped)(uint64_t address, const struct tow_facts *facts);

    /* Keeps the process from using the driver's batch copy, for good. */
    void (*forbid_batches)(void);

    /* Makes `context` the thread's until leave(), for a library that calls the driver itself. Only
     * an entry that succeeds needs a leave(), which keeps the last error. */
    tow_status (*enter)(void *context, struct tow_visit *visit);
    void (*leave)(struct tow_visit *visit);

    /* A number that changes when the context is destroyed or reset. */
    uint64_t (*life)(void *context);

    /* Whether the context of a range may be entered for as long as the process lives. That holds
     * for a device's primary context, which this retains. */
    bool (*keep_context)(const struct tow_facts *facts);

    /* Locks host pages for good, so that copies to and from them run beside the CPU. */
    tow_status (*pin)(void *context, void *pages, size_t size);

    /* Starts up to TOW_DEVICE_MOVES copies, in no order, and adds them to `*ticket`. Evenly spaced
     * moves become one strided copy. The ticket must be seen to its end even if this fails. */
    tow_status (*copy)(struct tow_ticket **ticket, void *context,
                       const struct tow_device_move *moves, size_t count);

    /* As copy(), from one GPU to another, where either side is memory that no context owns. Only
     * its own GPU may have access to such memory. It takes a call of the driver for each move. */
    tow_status (*copy_across)(struct tow_ticket **ticket, void *to_context, void *from_context,
                              const struct tow_device_move *moves, size_t count);

    /* TOW_PENDING while any of the ticket's copies runs, and then their outcome. */
    tow_status (*poll)(struct tow_ticket **ticket);

    /* Blocks until the ticket's copies have ended. It returns `earlier`, with its last error, if
     * that is a failure, and else their outcome. */
    tow_status (*wait)(struct tow_ticket **ticket, tow_status earlier);

    /* Blocks until every ticket so far has ended. Deregistration calls it, so a copy that was
     * started on a live region counts as a use of that region. */
    void (*settle)(void);

    /* In a context that has been entered: gives a dmabuf of the whole host pages that hold a range,
     * for a NIC. The caller closes the descriptor. */
    tow_status (*export_dmabuf)(uint64_t address, uint64_t length, int *fd);

    /* Describes the allocation that holds a range, for another process on this host. */
    tow_status (*share)(const struct tow_facts *facts, struct tow_share *share);

    /* Maps a shared allocation for the context of `user`, which is local GPU memory. It fails if
     * that GPU has no peer access to the owner's. `*opened` says whether close() must follow. */
    tow_status (*open)(const struct tow_share *share, const struct tow_facts *user, char **base,
                       bool *opened);
    void (*close)(void *context, char *base);

    /* Describes the mapping that holds an address of virtual memory now. False if there is none. */
    bool (*find_pages)(uint64_t address, struct tow_pages *pages);

    /* Exports a mapping in one of the ways in `ways`, by descriptor if it can. It fails if the
     * address has other pages by now. The caller closes the descriptor. */
    tow_status (*export_pages)(const struct tow_pages *pages, unsigned ways,
                               struct tow_pages_handle *handle);

    /* Maps exported pages for the GPU of `user`, which is local GPU memory. The descriptor may be
     * closed at once. The owner's memory stays taken until drop_pages(). */
    tow_status (*import_pages)(const struct tow_pages_handle *handle, uint64_t size,
                               const struct tow_facts *user, uint64_t *address);

    /* Unmaps an import that no copy uses. `context` is its user's, or NULL if that has gone. */
    void (*drop_pages)(void *context, uint64_t address, uint64_t size);

    /* Marks the end of the work that is on a caller's stream now. A default stream is taken to be
     * that of `context`, or of the thread's context if that is NULL. */
    tow_status (*mark)(void *stream, void *context, struct tow_mark *mark);

    /* TOW_PENDING until the stream has passed the mark, and then the outcome of its work. */
    tow_status (*poll_mark)(const struct tow_mark *mark);
    void (*drop_mark)(struct tow_mark *mark);
};

/* Every context has three default streams: 0, the legacy one and the thread's own. */
static inline bool tow_stream_is_default(const void *stream)
{
    return (uintptr_t)stream <= 2;
}

/* NULL for storage. */
TOW_PRIVATE const struct tow_device *tow_device_of(tow_memory type);

static inline const struct tow_device *tow_gpu(void)
{
    return tow_device_of(TOW_MEM_CUDA);
}

/* The GPU's load(), as the available() of a route that needs it. */
static inline tow_status tow_gpu_load(void)
{
    return tow_gpu()->load();
}

/* The device that allocates memory of `type` by `method`. */
const struct tow_device *tow_allocator_of(tow_memory type, tow_alloc_method method);

/* Quickly tells a block's type, and sets its `device`. What no GPU owns counts as host memory. */
tow_memory tow_type_of(tow_block *block);

/* Does what detected memory needs before its first transfer. */
static inline tow_status tow_ready_for_transfers(tow_memory type, uint64_t address,
                                                 const struct tow_facts *facts)
{
    return type == TOW_MEM_CUDA ? tow_gpu()->sync_memops(address, facts) : TOW_OK;
}

/* One call of detect(), for a block whose type is known. */
tow_status tow_detect(tow_memory type, const tow_block *block, struct tow_facts *facts);

/* The same, and it finds the type. */
tow_status tow_detect_any(const void *address, size_t length, tow_memory *type,
                          struct tow_facts *facts);
