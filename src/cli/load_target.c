#include "cli/load_target.h"

#include "base/error.h"

#include <sys/mman.h>

enum {
    ALIGNMENT = 64 /* as torch gives its tensors */
};

struct slice {
    uint64_t shape[TOW_RANK_MAX], offset[TOW_RANK_MAX];
    size_t at; /* in the target's memory */
};

/* Narrows a whole tensor to the rank's part, and returns how many bytes that has. */
static uint64_t narrow(tow_tensor *tensor, const struct slicing *slicing, struct slice *slice)
{
    uint64_t bytes = tensor->item_size;
    for (size_t i = 0; i < tensor->rank; i++) {
        uint64_t size = tensor->shape[i], rank = slicing->rank;
        if (i == slicing->dimension) {
            uint64_t each = size / slicing->ranks, longer = size % slicing->ranks;
            slice->offset[i] = rank * each + tow_min(rank, longer);
            size = each + (rank < longer);
        }
        bytes *= slice->shape[i] = size;
    }
    tensor->type = TOW_MEM_HOST;
    tensor->read_only = false;
    tensor->shape = slice->shape;
    tensor->offset = slice->offset;
    tensor->strides = NULL;
    return bytes;
}

/* In bytes, or UINT64_MAX if the kernel does not say. */
static uint64_t available_memory(void)
{
    static const char field[] = "MemAvailable:";
    uint64_t bytes = UINT64_MAX;
    FILE *file = fopen("/proc/meminfo", "re");
    for (char line[128]; file && fgets(line, sizeof(line), file);) {
        if (strncmp(line, field, strlen(field)) == 0)
            bytes = strtoull(line + strlen(field), NULL, 10) * TOW_KIB;
    }
    if (file)
        fclose(file);
    return bytes;
}

/* Filling more than is available would have the kernel kill some process. */
static tow_status allocate(struct target *target)
{
    uint64_t available = available_memory();
    if (target->size > available)
        return tow_fail(TOW_ERR_NO_MEMORY,
                        "the tensors need %.1f GB of memory, and %.1f GB are available; load a "
                        "part with --ranks",
                        (double)target->size / 1e9, (double)available / 1e9);
    void *memory =
        mmap(NULL, target->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot map %zu bytes", target->size);
    target->memory = memory;
    return TOW_OK;
}

tow_status target_create(struct target *target, tow_agent *agent, const tow_tensors *checkpoint,
                         const struct slicing *slicing)
{
    size_t count = 0;
    while (tow_tensors_get(checkpoint, count, &(tow_tensor){0}) == TOW_OK)
        count++;
    tow_tensor *tensors = calloc(count + 1, sizeof(*tensors));
    struct slice *slices = calloc(count + 1, sizeof(*slices));
    tow_status status = tensors && slices ? TOW_OK : tow_fail_memory();
    target->size = ALIGNMENT; /* a mapping cannot be empty */
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        tow_tensors_get(checkpoint, i, &tensors[i]);
        slices[i].at = target->size;
        target->size += narrow(&tensors[i], slicing, &slices[i]);
        target->size += -target->size % ALIGNMENT;
    }
    if (status == TOW_OK)
        status = allocate(target);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        tensors[i].data = target->memory + slices[i].at;
    if (status == TOW_OK)
        status = tow_tensors_create(agent, tensors, count, NULL, &target->set);
    free(tensors);
    free(slices);
    return status;
}

void target_destroy(struct target *target)
{
    tow_tensors_destroy(target->set);
    if (target->memory)
        munmap(target->memory, target->size);
}
