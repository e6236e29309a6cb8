/* A memory kind: where bytes live. */
#ifndef TOW_SPI_KIND_H
#define TOW_SPI_KIND_H

#include "towline/types.h"

/* The `file_device` of a GPU allocation, whose `file_inode` is its id. */
#define TOW_GPU_FILE UINT64_MAX

/* What a kind knows about a range. */
struct tow_facts {
    bool writable;
    bool driver_owned; /* mapped from a device, so another process cannot pin its pages */
    /* Touching it may raise SIGBUS, now or later: it maps a file that can shrink or run out of
     * room. Only the kernel may touch it, in a system call or through tow_copy_checked(). */
    bool fragile;
    /* From glance(): `fragile` is only the safe guess, and `base` and `size` are the range's own.
     */
    bool provisional;
    /* If the range is one stretch of a shared file: which, and where that starts there. Of adopted
     * memory, the first `head` and the last `tail` bytes are outside it. */
    bool shared;
    uint32_t head, tail;
    uint64_t file_device, file_inode, file_offset;

    bool anonymous;       /* private, and no file's */
    bool pinned, managed; /* by a GPU's driver */
    bool direct;          /* storage that a device reads and writes memory for */
    uint64_t device;
    void *context;       /* the CUDA context to use it in */
    uint64_t base, size; /* of the allocation, or else the mappings, that hold it */
    uint64_t id;         /* see identify() */
};

struct tow_wish {
    size_t size; /* rounded up on return */
    const char *name;
    tow_alloc_method method;
    uint64_t device;
    bool shared; /* peers on this host should be able to map it */
};

struct tow_kind {
    tow_memory type;
    tow_alloc_method usual_method;

    /* Writes what the kind offers to `detail`, or fails with the reason that it is off. */
    tow_status (*query)(char *detail, size_t size);

    /* Fails if the range is not all of this kind. `*scratch` starts NULL and carries what one call
     * learnt to the next, until it is given to detect_end(). */
    tow_status (*detect)(void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts);
    void (*detect_end)(void *scratch);

    /* Optional. As detect(), but sooner, since the facts may be `provisional`. */
    tow_status (*glance)(void **scratch, uint64_t address, uint64_t length,
                         struct tow_facts *facts);

    /* Opens the file behind shared memory, if others can map it. The caller closes `*fd`. For a
     * file of the application's that is an O_PATH descriptor, which leaves its locks alone.
     * TOW_ERR_NO_MEMORY means that a later call may succeed. */
    tow_status (*open_shared)(uint64_t address, const struct tow_facts *facts, int *fd);

    /* Whether the kind keeps that file open for as long as the memory exists. */
    bool (*holds_file)(const struct tow_facts *facts);

    /* Optional. Acquires what detect() needs, while descriptors are still plentiful. */
    void (*prepare)(void);

    /* Quickly gives a number that stays the same only while the address has the same pages, or 0.
     * Unless `name` is NULL, it gets the name that the memory was allocated with. */
    uint64_t (*identify)(uint64_t address, char *name, size_t size);

    /* Optional, for memory with an id. A number that changes after any of its pages has been given
     * back to the system, and now and then without that; or 0 if it cannot tell. */
    uint64_t (*edition)(const struct tow_facts *facts);

    tow_status (*alloc)(struct tow_wish *wish, void **address);
    tow_status (*free)(void *address);
    tow_status (*advise)(uint64_t address, uint64_t length, tow_advice advice);

    /* Optional, and they block. The first makes the whole pages of a range shared if it can, and
     * the second makes adopted ones private again. Neither changes a byte, and both let go of
     * adopted memory that has been unmapped. */
    void (*adopt)(uint64_t start, uint64_t end);
    void (*disown)(uint64_t start, uint64_t end);
    bool (*has_adopted)(uint64_t start, uint64_t end);

    /* Optional. Blocks until the copies that have been started on such memory have ended. */
    void (*settle)(void);
};

/* NULL if there is no such kind. */
const struct tow_kind *tow_kind_of(tow_memory type);

/* The kind that allocates memory of a type that has one. */
const struct tow_kind *tow_kind_for(tow_memory type, tow_alloc_method method);

/* Quickly tells a block's type and sets its device. What is no GPU's counts as the host's. */
tow_memory tow_type_of(tow_block *block);

/* One detect(), for a known type or for any. */
tow_status tow_detect(tow_memory type, const tow_block *block, struct tow_facts *facts);
tow_status tow_detect_any(const void *address, size_t length, tow_memory *type,
                          struct tow_facts *facts);

#endif
