/* The backend `file`: files and block devices, to and from host or GPU memory. */
#include "backends/file/uring.h"
#include "base/log.h"
#include "base/parse.h"
#include "engines/storage/retained.h"

#include <sys/stat.h>

enum {
    DEPTH_MAX = 128
};

enum engine {
    AUTO,
    URING,
    THREADS
};

struct options {
    enum engine engine;
    uint64_t depth;
};

struct instance {
    struct tow_dispatcher dispatcher;
    struct options options; /* under the queue's lock, and fixed once `started` is set */
    bool started;           /* under the queue's lock */
};

static tow_status read_engine(const char *text, void *field)
{
    enum engine *engine = field;
    *engine = tow_word_in(text, "uring io_uring io-uring")          ? URING
              : tow_word_in(text, "threads thread pool threadpool") ? THREADS
                                                                    : AUTO;
    if (*engine == AUTO && !tow_word_in(text, "auto"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not auto, uring or threads", text);
    return TOW_OK;
}

static tow_status read_depth(const char *text, void *field)
{
    return tow_parse_count(text, 1, DEPTH_MAX, field);
}

static tow_status configure(void *arg, const tow_setting *settings)
{
    static const struct tow_known_setting known[] = {
        {"engine", "TOW_FILE_ENGINE", read_engine, offsetof(struct options, engine)},
        {"depth", "TOW_FILE_DEPTH", read_depth, offsetof(struct options, depth)},
    };
    struct instance *instance = arg;
    struct options options = {.depth = DEPTH_MAX};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), settings, &options);
    tow_queue_lock(&instance->dispatcher.base.queue);
    if (status == TOW_OK && instance->started)
        status = tow_fail(TOW_ERR_ACTIVE, "the file route is in use already");
    if (status == TOW_OK)
        instance->options = options;
    tow_queue_unlock(&instance->dispatcher.base.queue);
    return status;
}

static tow_status file_open(struct tow_services *services, const void *settings, void **out)
{
    struct instance *instance = tow_dispatcher_create(sizeof(*instance), services);
    if (!instance)
        return tow_fail_memory();
    tow_status status = configure(instance, NULL);
    if (status == TOW_OK)
        *out = instance;
    else
        tow_ref_put(&instance->dispatcher.base.endpoint.ref);
    return status;
}

static void file_close(void *arg)
{
    struct instance *instance = arg;
    if (instance->dispatcher.uring)
        tow_uring_stop(instance->dispatcher.uring);
    tow_dispatcher_stop(&instance->dispatcher);
    tow_retained_sweep();
    tow_ref_put(&instance->dispatcher.base.endpoint.ref);
}

static tow_status start(struct instance *instance)
{
    const struct options *options = &instance->options;
    unsigned depth = (unsigned)options->depth;
    tow_status status = tow_dispatcher_start(&instance->dispatcher, depth);
    if (status != TOW_OK || options->engine == THREADS)
        return status;
    status = tow_uring_start(&instance->dispatcher, depth);
    if (status == TOW_OK || options->engine == URING)
        return status;
    tow_log(TOW_LOG_INFO, "files use threads, since %s", tow_last_error());
    return TOW_OK;
}

static tow_status start_once(struct instance *instance)
{
    tow_queue_lock(&instance->dispatcher.base.queue);
    tow_status status = instance->started ? TOW_OK : start(instance);
    instance->started = status == TOW_OK;
    tow_queue_unlock(&instance->dispatcher.base.queue);
    return status;
}

static tow_status claim(void *instance, struct tow_region *region, const char *description,
                        void **key)
{
    tow_status status = start_once(instance);
    return status == TOW_OK ? tow_file_open(region, description, (struct tow_file **)key) : status;
}

/* Only io_uring gains from a pin. Without it, this succeeds and pins nothing. */
static tow_status pin(void *arg, const struct tow_region *region, void **key)
{
    struct instance *instance = arg;
    tow_status status = start_once(instance);
    if (status != TOW_OK || !instance->dispatcher.uring || region->type != TOW_MEM_HOST)
        return status;
    return tow_uring_pin(instance->dispatcher.uring, region, key);
}

static void unpin(void *instance, void *key)
{
    tow_uring_unpin(((struct instance *)instance)->dispatcher.uring, key);
}

static void close_file(void *instance, void *key)
{
    tow_file_close(key);
}

static bool is_abandoned(const void *key)
{
    return tow_file_is_abandoned(key);
}

/* A name is tried as a path and then as a path mode, so one list can be queried and registered. */
static tow_status query(void *instance, const char *const *names, size_t count, tow_stat *stats)
{
    for (size_t i = 0; i < count; i++) {
        struct stat about;
        int flags;
        const char *within = tow_path_mode_parse(names[i], &flags);
        if (stat(names[i], &about) == 0 || (within && stat(within, &about) == 0))
            stats[i] = (tow_stat){true, about.st_mode, (uint64_t)about.st_size, about.st_mtime};
        else if (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
            return tow_fail_errno(TOW_ERR_IO, errno, "cannot examine %s", names[i]);
    }
    return TOW_OK;
}

static const struct tow_route route;

const struct tow_backend tow_file_backend = {
    .name = "file",
    .id = TOW_FILE_ID,
    .local = true,
    .routes = {&route},
    .domain = {.summary = "buffers for O_DIRECT, which io_uring pins",
               .pin = pin,
               .unpin = unpin,
               .dispose = close_file},
    .storage = {.types = TOW_FILE_TYPES,
                .claim = claim,
                .is_abandoned = is_abandoned,
                .configure = configure,
                .query = query},
    .open = file_open,
    .close = file_close,
    .connect = tow_file_carrier_connect,
};

static const struct tow_route route = {
    .name = "file",
    .summary = "files and block devices: io_uring, or threads where that is refused",
    .backend = &tow_file_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_FILE_TYPES,
    .rank = 10,
    .latency_ns = 50000,
    .block_ns = 2000,
    .bytes_per_ns = 2,
    .attach = tow_file_carrier_attach,
};
