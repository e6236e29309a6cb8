#include "base/settings.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_set(const char *text)
{
    return text && text[strspn(text, " \t\r\n")];
}

tow_status tow_setting_text(const char *text, void *field)
{
    char **copy = field;
    *copy = strdup(text);
    return *copy ? TOW_OK : tow_fail_memory();
}

static tow_status read_width(const char *text, void *field)
{
    uint64_t count = 0;
    if (!tow_word_in(text, "auto") && tow_parse_count(text, 0, TOW_THREADS_MAX, &count) != TOW_OK)
        return TOW_ERR_INVALID;
    *(unsigned *)field = (unsigned)count;
    return TOW_OK;
}

static tow_status read_connections(const char *text, void *field)
{
    uint64_t count = 0;
    tow_status status = tow_parse_count(text, 1, INT32_MAX, &count);
    *(unsigned *)field = (unsigned)count;
    return status;
}

tow_status tow_setting_switch(const char *text, void *field)
{
    return tow_parse_bool(text, field);
}

static tow_status read_checksum(const char *text, void *field)
{
    bool automatic = tow_word_in(text, "auto"), on = false;
    if (!automatic && tow_parse_bool(text, &on) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is none of auto, on and off", text);
    *(enum tow_tcp_checksum *)field = automatic ? TOW_CHECKSUM_BETWEEN_HOSTS
                                      : on      ? TOW_CHECKSUM_ALWAYS
                                                : TOW_CHECKSUM_NEVER;
    return TOW_OK;
}

static tow_status read_key(const char *text, void *whole)
{
    struct tow_settings *settings = whole;
    if (!is_set(text))
        return tow_fail(TOW_ERR_INVALID, "it is empty; name the key's file, or unset it to go "
                                         "without a cluster key");
    tow_status status = tow_key_read(text, &settings->key);
    return status == TOW_OK ? tow_setting_text(text, &settings->key_file) : status;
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

tow_status tow_setting_span(const char *text, uint64_t least_ms, uint64_t *ns)
{
    tow_status status = tow_parse_duration(text, ns);
    if (status == TOW_OK && (*ns < least_ms * TOW_MS || *ns > INT32_MAX * TOW_MS))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not between %lu ms and 24 days", text,
                        least_ms);
    return status;
}

tow_status tow_setting_timeout(const char *text, void *field)
{
    return tow_setting_span(text, 1, field);
}

/* The log is the process's, and TOW_LOG only its default, so that is merely checked. */
static tow_status read_level(const char *text, void *field)
{
    tow_log_level level;
    return text == getenv("TOW_LOG") ? tow_log_parse_level(text, &level) : tow_log_set_level(text);
}

static tow_status read_error_mode(const char *text, void *field)
{
    if (!tow_word_in(text, "peer none"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither peer nor none", text);
    *(bool *)field = tow_word_in(text, "none");
    return TOW_OK;
}

static tow_status read_method(const char *text, void *field)
{
    if (!tow_word_in(text, "auto rma messages"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is none of auto, rma and messages", text);
    *(enum tow_ucx_method *)field = tow_word_in(text, "auto")  ? TOW_UCX_BY_TRANSPORT
                                    : tow_word_in(text, "rma") ? TOW_UCX_BY_RMA
                                                               : TOW_UCX_BY_MESSAGES;
    return TOW_OK;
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

/* NIXL's, and three below them. */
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

enum {
    UCX_SETTINGS = 6 /* the first of these */
};

static const struct tow_known_setting agent_settings[] = {
    {"ucx_devices", "TOW_UCX_DEVICES", tow_setting_text,
     offsetof(struct tow_settings, ucx.devices)},
    {"ucx_method", "TOW_UCX_METHOD", read_method, offsetof(struct tow_settings, ucx.method)},
    {"ucx_config", "TOW_UCX_CONFIG", tow_setting_text, offsetof(struct tow_settings, ucx.config)},
    {"ucx_workers", "TOW_UCX_WORKERS", read_width, offsetof(struct tow_settings, ucx.workers)},
    {"ucx_threads", "TOW_UCX_THREADS", read_width, offsetof(struct tow_settings, ucx.threads)},
    {"ucx_error_mode", "TOW_UCX_ERROR_MODE", read_error_mode,
     offsetof(struct tow_settings, ucx.ignores_errors)},
    {"routes", "TOW_ROUTES", tow_setting_text, offsetof(struct tow_settings, routes)},
    {"bind", "TOW_BIND", tow_setting_text, offsetof(struct tow_settings, bind)},
    {"advertise", "TOW_ADVERTISE", tow_setting_text, offsetof(struct tow_settings, advertise)},
    {"socket_dir", "TOW_SOCKET_DIR", tow_setting_text, offsetof(struct tow_settings, socket_dir)},
    {"key_file", "TOW_KEY_FILE", read_key, 0},
    {"tcp_checksum", "TOW_TCP_CHECKSUM", read_checksum,
     offsetof(struct tow_settings, tcp_checksum)},
    {"connections", "TOW_CONNECTIONS", read_connections,
     offsetof(struct tow_settings, connections)},
    {"adopt", "TOW_ADOPT", tow_setting_switch, offsetof(struct tow_settings, adopt)},
    {"metrics", "TOW_METRICS", tow_setting_switch, offsetof(struct tow_settings, metrics)},
    {"histogram_bounds", "TOW_HISTOGRAM_BOUNDS", read_bounds,
     offsetof(struct tow_settings, bounds)},
    {"trace", "TOW_TRACE", tow_setting_text, offsetof(struct tow_settings, trace)},
    {"threads", "TOW_THREADS", read_width, offsetof(struct tow_settings, threads)},
    {"streams", "TOW_STREAMS", read_width, offsetof(struct tow_settings, streams)},
    {"timeout_ms", "TOW_TIMEOUT_MS", tow_setting_timeout,
     offsetof(struct tow_settings, timeout_ns)},
    {"inbox_size", "TOW_INBOX_SIZE", read_size, offsetof(struct tow_settings, inbox_bytes)},
    {"direct_storage", "TOW_DIRECT_STORAGE", tow_setting_switch,
     offsetof(struct tow_settings, direct_storage)},
    {"cache_alignment", "TOW_CACHE_ALIGNMENT", read_alignment,
     offsetof(struct tow_settings, cache.alignment)},
    {"cache_regions", "TOW_CACHE_REGIONS", read_limit,
     offsetof(struct tow_settings, cache.regions)},
    {"cache_size", "TOW_CACHE_SIZE", read_limit, offsetof(struct tow_settings, cache.bytes)},
    {"cache_unreleased", "TOW_CACHE_UNRELEASED", read_limit,
     offsetof(struct tow_settings, cache.unreleased)},
    {"cache_overhead", "TOW_CACHE_OVERHEAD", read_instant,
     offsetof(struct tow_settings, cache.overhead_ns)},
    {"log", "TOW_LOG", read_level, 0},
};

static bool names(const char *key, const struct tow_known_setting *setting)
{
    return strcasecmp(key, setting->key) == 0 ||
           (setting->variable && strcasecmp(key, setting->variable) == 0);
}

static tow_status check_keys(const struct tow_known_setting *known, size_t count,
                             const tow_setting *given)
{
    for (; given && given->key; given++) {
        bool found = false;
        for (size_t i = 0; i < count; i++)
            found |= names(given->key, &known[i]);
        if (!found)
            return tow_fail(TOW_ERR_INVALID, "there is no setting \"%s\"", given->key);
    }
    return TOW_OK;
}

/* A blank value counts as none, except for the key's file: a script whose variable has come out
 * empty must not turn the protection off. */
static bool has_value(const struct tow_known_setting *setting, const char *text)
{
    return setting->read == read_key ? text != NULL : is_set(text);
}

static tow_status read_one(const struct tow_known_setting *setting, const tow_setting *given,
                           void *into)
{
    const char *source = setting->variable, *text = source ? getenv(source) : NULL;
    for (; given && given->key; given++) {
        if (names(given->key, setting) && has_value(setting, given->value)) {
            source = setting->key;
            text = given->value;
        }
    }
    tow_status status =
        has_value(setting, text) ? setting->read(text, (char *)into + setting->offset) : TOW_OK;
    return status == TOW_OK ? TOW_OK : tow_fail(status, "%s: %s", source, tow_last_error());
}

tow_status tow_settings_apply(const struct tow_known_setting *known, size_t count,
                              const tow_setting *given, void *into)
{
    tow_status status = check_keys(known, count, given);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = read_one(&known[i], given, into);
    return status;
}

tow_status tow_settings_read(struct tow_settings *settings, const tow_setting *given)
{
    *settings = (struct tow_settings){.timeout_ns = 30000 * TOW_MS,
                                      .connections = 65536,
                                      .metrics = true,
                                      .inbox_bytes = 4096 * TOW_MIB,
                                      .cache = {4096, 4096, 8192 * TOW_MIB, 512 * TOW_MIB, 400}};
    set_usual_bounds(&settings->bounds);
    tow_status status =
        tow_settings_apply(agent_settings, TOW_COUNT(agent_settings), given, settings);
    if (status != TOW_OK)
        tow_settings_free(settings);
    if (!settings->threads)
        settings->threads = (unsigned)tow_min(tow_cpu_count(), 8);
    return status;
}

tow_status tow_settings_change_ucx(struct tow_settings *settings, const tow_setting *given)
{
    struct tow_settings fresh = {0};
    tow_status status = tow_settings_apply(agent_settings, UCX_SETTINGS, given, &fresh);
    if (status == TOW_OK) {
        struct tow_ucx_settings old = settings->ucx;
        settings->ucx = fresh.ucx;
        fresh.ucx = old;
    }
    tow_settings_free(&fresh);
    return status;
}

void tow_settings_free(struct tow_settings *settings)
{
    free(settings->ucx.devices);
    free(settings->ucx.config);
    settings->ucx = (struct tow_ucx_settings){0};
    free(settings->routes);
    free(settings->bind);
    free(settings->advertise);
    free(settings->socket_dir);
    free(settings->key_file);
    free(settings->trace);
    tow_key_wipe(&settings->key, sizeof(settings->key));
    settings->routes = settings->bind = settings->advertise = NULL;
    settings->socket_dir = settings->key_file = settings->trace = NULL;
}
