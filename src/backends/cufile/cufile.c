/* The backend `cufile`: GPUDirect Storage between GPU memory and the files that the backend `file`
 * has opened. */
#include "backends/cufile/batch.h"
#include "backends/cufile/batcher.h"
#include "backends/cufile/driver.h"
#include "base/parse.h"

enum {
    THREADS_MAX = 128
};

static tow_status read_depth(const char *text, void *field)
{
    return tow_parse_count(text, 1, 4096, field);
}

static tow_status read_batch(const char *text, void *field)
{
    return tow_parse_count(text, 1, TOW_CUFILE_BATCH_MAX, field);
}

static tow_status read_threads(const char *text, void *field)
{
    return tow_parse_count(text, 1, THREADS_MAX, field);
}

static tow_status read_entry_size(const char *text, void *field)
{
    uint64_t *size = field;
    tow_status status = tow_parse_size(text, size);
    if (status == TOW_OK && (*size < 4 * TOW_KIB || *size > 16 * TOW_MIB))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not from 4 KiB to 16 MiB", text);
    return status;
}

static tow_status read_buffers(const char *text, void *field)
{
    int *flags = field;
    bool registers;
    if (tow_parse_bool(text, &registers) == TOW_OK) {
        *flags = registers ? 0 : TOW_CUFILE_UNREGISTERED;
        return TOW_OK;
    }
    char item[32];
    tow_status status;
    for (*flags = 0; (status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK;) {
        if (tow_word_in(item, "rdma"))
            *flags |= TOW_CU_FILE_RDMA_REGISTER;
        else if (tow_word_in(item, "relaxed relaxed_ordering relaxed-ordering"))
            *flags |= TOW_CU_FILE_RDMA_RELAXED_ORDERING;
        else
            return tow_fail(TOW_ERR_INVALID, "\"%s\" is not on, off, rdma or relaxed", item);
    }
    return status < 0 ? status : TOW_OK;
}

/* The defaults keep within what cuFile's compatibility mode can have in flight. */
static tow_status read_options(const tow_setting *settings, struct tow_cufile_options *options)
{
#define FIELD(name) offsetof(struct tow_cufile_options, name)
    static const struct tow_known_setting known[] = {
        {"depth", "TOW_CUFILE_DEPTH", read_depth, FIELD(depth)},
        {"batch", "TOW_CUFILE_BATCH", read_batch, FIELD(batch)},
        {"entry_size", "TOW_CUFILE_ENTRY_SIZE", read_entry_size, FIELD(entry_size)},
        {"threads", "TOW_CUFILE_THREADS", read_threads, FIELD(threads)},
        {"register", "TOW_CUFILE_REGISTER", read_buffers, FIELD(flags)},
    };
    *options = (struct tow_cufile_options){.depth = 64, .batch = 16, .entry_size = TOW_MIB};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), settings, options);
    if (status == TOW_OK && !options->threads)
        options->threads =
            tow_min((options->depth + options->batch - 1) / options->batch, THREADS_MAX);
    return status;
}

static tow_status configure(void *arg, const tow_setting *settings)
{
    struct tow_batcher *instance = arg;
    struct tow_cufile_options options;
    tow_status status = read_options(settings, &options);
    if (status == TOW_OK && instance) {
        tow_queue_lock(&instance->base.queue);
        if (instance->used)
            status = tow_fail(TOW_ERR_ACTIVE, "the cufile route is in use already");
        else
            instance->options = options;
        tow_queue_unlock(&instance->base.queue);
    }
    return status == TOW_OK && instance ? tow_cufile_start() : status;
}

static tow_status cufile_open(struct tow_services *services, const void *settings, void **out)
{
    struct tow_cufile_options options;
    static const struct tow_known_setting known = {"cufile", "TOW_CUFILE", tow_setting_switch};
    bool wanted = true;
    tow_status status = tow_settings_apply(&known, 1, NULL, &wanted);
    if (status != TOW_OK || (status = read_options(NULL, &options)) != TOW_OK)
        return status;
    if (!wanted)
        return tow_fail(TOW_ERR_UNSUPPORTED, "TOW_CUFILE turns it off");
    return (*out = tow_batcher_create(&options, services)) ? TOW_OK : tow_fail_memory();
}

/* Most GPU memory never meets a file, so a region is registered with cuFile only on first use. */
static tow_status prepare(void *instance, const struct tow_region *region, void **key)
{
    return region->type == TOW_MEM_CUDA ? tow_cufile_key_create(key) : TOW_OK;
}

static void dispose(void *instance, void *key)
{
    tow_cufile_key_free(key);
}

static const struct tow_route route;

const struct tow_backend tow_cufile_backend = {
    .name = "cufile",
    .id = TOW_CUFILE_ID,
    .local = true,
    .routes = {&route},
    .domain = {.prepare = prepare, .dispose = dispose},
    .storage.configure = configure,
    .open = cufile_open,
    .close = tow_batcher_close,
    .connect = tow_file_carrier_connect,
};

static const struct tow_route route = {
    .name = "cufile",
    .summary = "GPU memory to files and block devices: GPUDirect Storage",
    .backend = &tow_cufile_backend,
    .local_types = TOW_CUDA_BIT,
    .remote_types = TOW_FILE_TYPES,
    .rank = 9,
    .direct = true,
    .latency_ns = 80000,
    .block_ns = 5000,
    .bytes_per_ns = 5,
    .available = tow_cufile_possible,
    .attach = tow_file_carrier_attach,
};
