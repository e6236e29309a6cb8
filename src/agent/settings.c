#include "agent/settings.h"

#include "agent/variables.h"
#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"

static tow_status read_connections(const char *text, void *field)
{
    uint64_t count = 0;
    tow_status status = tow_parse_count(text, 1, INT32_MAX, &count);
    *(unsigned *)field = (unsigned)count;
    return status;
}

/* A blank is refused: a script whose variable has come out empty must not turn protection off. */
static tow_status read_key(const char *text, void *whole)
{
    struct tow_settings *settings = whole;
    if (!text[strspn(text, " \t\r\n")])
        return tow_fail(TOW_ERR_INVALID, "it is empty; name the key's file, or unset it to go "
                                         "without a cluster key");
    tow_status status = tow_key_read(text, &settings->key);
    return status == TOW_OK ? tow_setting_text(text, &settings->key_file) : status;
}

static tow_status read_peers(const char *text, void *field)
{
    return tow_parse_count(text, 0, 65536, field);
}

static tow_status read_size(const char *text, void *field)
{
    return tow_parse_size(text, field);
}

static tow_status read_limit(const char *text, void *field)
{
    *(uint64_t *)field = UINT64_MAX;
    return tow_word_in(text, "inf infinity unlimited") ? TOW_OK : tow_parse_size(text, field);
}

static tow_status read_alignment(const char *text, void *field)
{
    uint64_t *unit = field;
    tow_status status = tow_parse_size(text, unit);
    if (status == TOW_OK && (__builtin_popcountl(*unit) != 1 || *unit > 1024 * TOW_MIB))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a power of two up to 1 GiB", text);
    return status;
}

static tow_status read_instant(const char *text, void *field)
{
    return tow_parse_instant(text, field);
}

static tow_status read_poll(const char *text, void *field)
{
    bool is_busy = *(bool *)field = tow_word_in(text, "busy");
    if (!is_busy && !tow_word_in(text, "sleep"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither sleep nor busy", text);
    return TOW_OK;
}

/* The log level belongs to the process. TOW_LOG is only its default, so it is merely checked. */
static tow_status read_level(const char *text, void *field)
{
    tow_log_level level;
    return text == getenv("TOW_LOG") ? tow_log_parse_level(text, &level) : tow_log_set_level(text);
}

/* A driver that crashes in batch copies does so for every agent, so this is the process's too. */
static tow_status read_batches(const char *text, void *field)
{
    bool on = true;
    tow_status status = tow_parse_bool(text, &on);
    if (status == TOW_OK && !on)
        tow_gpu()->forbid_batches();
    return status;
}

/* A bare number is in microseconds. */
static tow_status read_bounds(const char *text, void *field)
{
    struct tow_bounds *bounds = field;
    char item[64], with_unit[sizeof(item) + 2];
    tow_status status;
    for (bounds->count = 0; (status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK;) {
        uint64_t ns = 0;
        snprintf(with_unit, sizeof(with_unit), "%s%s", item,
                 item[strspn(item, "0123456789.")] ? "" : "us");
        if (tow_parse_instant(with_unit, &ns) != TOW_OK && tow_parse_duration(item, &ns) != TOW_OK)
            return TOW_ERR_INVALID;
        if (bounds->count == TOW_COUNT(bounds->ns))
            return tow_fail(TOW_ERR_INVALID, "there are at most %zu bounds", bounds->count);
        if (ns <= (bounds->count ? bounds->ns[bounds->count - 1] : 0))
            return tow_fail(TOW_ERR_INVALID, "the bounds must rise from above 0, and %s does not",
                            item);
        bounds->ns[bounds->count++] = ns;
    }
    return status < 0 ? status : TOW_OK;
}

/* NIXL's bounds, and three smaller ones. */
static void set_usual_bounds(struct tow_bounds *bounds)
{
    for (uint64_t ns = TOW_US; ns <= 1000 * TOW_MS; ns *= 10) {
        bounds->ns[bounds->count++] = ns;
        if (ns < 1000 * TOW_MS)
            bounds->ns[bounds->count++] = ns * 5 / 2;
        bounds->ns[bounds->count++] = ns * 5;
    }
    bounds->ns[bounds->count++] = 10000 * TOW_MS;
}

#define FIELD(name) offsetof(struct tow_agent_settings, name)

static const struct tow_known_setting known_nics[] = {
    {"ucx_devices", "TOW_UCX_DEVICES", tow_setting_text,
     offsetof(struct tow_nic_settings, devices)},
    {"ucx_config", "TOW_UCX_CONFIG", tow_setting_text, offsetof(struct tow_nic_settings, config)},
};

static const struct tow_known_setting known[] = {
    {"routes", "TOW_ROUTES", tow_setting_text, FIELD(routes)},
    {"bind", "TOW_BIND", tow_setting_text, FIELD(common.bind)},
    {"key_file", "TOW_KEY_FILE", read_key, FIELD(common), .takes_blank = true},
    {"connections", "TOW_CONNECTIONS", read_connections, FIELD(common.connections)},
    {"threads", "TOW_THREADS", tow_setting_width, FIELD(common.threads)},
    {"streams", "TOW_STREAMS", tow_setting_width, FIELD(common.streams)},
    {"links", "TOW_LINKS", tow_setting_width, FIELD(common.links)},
    {"timeout_ms", "TOW_TIMEOUT_MS", tow_setting_timeout, FIELD(common.timeout_ns)},
    {"adopt", "TOW_ADOPT", tow_setting_switch, FIELD(adopt)},
    {"poll", "TOW_POLL", read_poll, FIELD(polls_busily)},
    {"top", "TOW_TOP", tow_setting_switch, FIELD(top)},
    {"trace", "TOW_TRACE", tow_setting_text, FIELD(trace)},
    {"inbox_size", "TOW_INBOX_SIZE", read_size, FIELD(inbox_bytes)},
    {"metrics", "TOW_METRICS", tow_setting_switch, FIELD(requests.metrics)},
    {"metrics_peers", "TOW_METRICS_PEERS", read_peers, FIELD(metrics_peers)},
    {"histogram_bounds", "TOW_HISTOGRAM_BOUNDS", read_bounds, FIELD(requests.bounds)},
    {"direct_storage", "TOW_DIRECT_STORAGE", tow_setting_switch, FIELD(requests.direct_storage)},
    {"cache_alignment", "TOW_CACHE_ALIGNMENT", read_alignment, FIELD(cache.alignment)},
    {"cache_regions", "TOW_CACHE_REGIONS", read_limit, FIELD(cache.regions)},
    {"cache_size", "TOW_CACHE_SIZE", read_limit, FIELD(cache.bytes)},
    {"cache_unreleased", "TOW_CACHE_UNRELEASED", read_limit, FIELD(cache.unreleased)},
    {"cache_overhead", "TOW_CACHE_OVERHEAD", read_instant, FIELD(cache.overhead_ns)},
    {"import_linger_ms", "TOW_IMPORT_LINGER_MS", tow_setting_timeout,
     FIELD(common.import_linger_ns)},
    {"cuda_batch", "TOW_CUDA_BATCH", read_batches, 0},
    {"log", "TOW_LOG", read_level, 0},
};

static const struct tow_setting_table own = {known, TOW_COUNT(known)};
static const struct tow_setting_table nics = {known_nics, TOW_COUNT(known_nics)};

static tow_status read_backend(struct tow_agent_settings *settings, size_t id,
                               const tow_setting *given)
{
    if (!tow_backends[id] || !tow_backends[id]->settings.count)
        return TOW_OK;
    void *into = settings->of_backend[id] = calloc(1, tow_backends[id]->settings.size);
    return into ? tow_settings_read(&tow_backends[id]->settings, given, into) : tow_fail_memory();
}

static void free_backend(struct tow_agent_settings *settings, size_t id)
{
    if (settings->of_backend[id])
        tow_settings_free(&tow_backends[id]->settings, settings->of_backend[id]);
    free(settings->of_backend[id]);
}

tow_status tow_agent_settings_read(struct tow_agent_settings *settings, const tow_setting *given)
{
    *settings =
        (struct tow_agent_settings){.common = {.timeout_ns = 30000 * TOW_MS,
                                               .import_linger_ns = 1000 * TOW_MS,
                                               .connections = 65536},
                                    .requests.metrics = true,
                                    .top = true,
                                    .inbox_bytes = 4096 * TOW_MIB,
                                    .metrics_peers = 128,
                                    .cache = {4096, 4096, 8192 * TOW_MIB, 512 * TOW_MIB, 400}};
    set_usual_bounds(&settings->requests.bounds);
    struct tow_setting_table tables[TOW_BACKENDS_MAX + 2] = {own, nics};
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (tow_backends[id])
            tables[id + 2] = tow_backends[id]->settings;
    }
    tow_status status = tow_settings_check_keys(tables, TOW_COUNT(tables), given);
    if (status == TOW_OK)
        status = tow_settings_read(&nics, given, &settings->common.nics);
    for (size_t id = 0; status == TOW_OK && id < tow_backends_end; id++)
        status = read_backend(settings, id, given);
    if (status == TOW_OK)
        status = tow_settings_read(&own, given, settings);
    if (status == TOW_OK)
        status = tow_variables_check(tables, TOW_COUNT(tables), settings->common.key.set);
    if (!settings->common.threads)
        settings->common.threads = (unsigned)tow_min(tow_cpu_count(), 8);
    return status;
}

tow_status tow_agent_settings_change(struct tow_agent_settings *settings,
                                     const struct tow_backend *backend, bool with_nics,
                                     const tow_setting *given)
{
    struct tow_agent_settings fresh = {0};
    const struct tow_setting_table tables[] = {backend->settings, nics};
    tow_status status = tow_settings_check_keys(tables, 1 + with_nics, given);
    if (status == TOW_OK && with_nics)
        status = tow_settings_read(&nics, given, &fresh.common.nics);
    if (status == TOW_OK)
        status = read_backend(&fresh, backend->id, given);
    if (status != TOW_OK) {
        tow_agent_settings_free(&fresh);
        return status;
    }
    if (with_nics) {
        tow_settings_free(&nics, &settings->common.nics);
        settings->common.nics = fresh.common.nics;
    }
    free_backend(settings, backend->id);
    settings->of_backend[backend->id] = fresh.of_backend[backend->id];
    return TOW_OK;
}

void tow_agent_settings_free(struct tow_agent_settings *settings)
{
    tow_settings_free(&own, settings);
    tow_settings_free(&nics, &settings->common.nics);
    for (size_t id = 0; id < tow_backends_end; id++)
        free_backend(settings, id);
    free(settings->common.key_file);
    explicit_bzero(&settings->common.key, sizeof(settings->common.key));
}
