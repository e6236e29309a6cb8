#include "nixl/model/telemetry.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parse.h"
#include "nixl/model/config.h"

#include <locale.h>
#include <math.h>

#define BLANKS " \t\n\v\f\r"
#define BUCKETS "NIXL_TELEMETRY_HISTOGRAM_BUCKETS_US"
#define LONGEST_US 1e15 /* 31 years; it keeps a bound within 64 bits of nanoseconds */

/* Histograms add up only if their bounds agree, and a fleet may still have ranks on NIXL. */
static const char usual_bounds[] = "10,25,50,100,250,500,1ms,2.5ms,5ms,10ms,25ms,50ms,100ms,250ms,"
                                   "500ms,1s,5s,10s";

/* The exporter's settings, as text. Those that are empty are left to Towline's own variables. */
struct wishes {
    char listen[32], keep[32], interval[32];
    const char *directory, *rank;
    struct tow_writer patterns;
};

static tow_status read_switch(const char *name, bool *value)
{
    if (nx_setting(name) && tow_parse_bool(nx_setting(name), value) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", name, tow_last_error());
    return TOW_OK;
}

/* Decimal, or hexadecimal after "0x". */
static tow_status read_number(const char *name, uint64_t most, uint64_t *value)
{
    const char *text = nx_setting(name);
    if (text && text[0] == '0' && (text[1] == 'x' || text[1] == 'X')) {
        char *end;
        errno = 0;
        *value = strtoull(text, &end, 16);
        if (!*end && !errno && *value <= most)
            return TOW_OK;
    }
    if (text && tow_parse_count(text, 0, most, value) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", name, tow_last_error());
    return TOW_OK;
}

tow_status nx_telemetry_switch(bool *enabled)
{
    return read_switch("NIXL_TELEMETRY_ENABLE", enabled);
}

static bool exporter_is(const char *names)
{
    const char *name = nx_setting("NIXL_TELEMETRY_EXPORTER");
    return name && tow_word_in(name, names);
}

/* NIXL takes rising floating-point numbers. Puts each as a u64 of nanoseconds, leaving out those
 * that round to the one before. Returns false if NIXL would refuse the text. */
static bool parse_bounds(const char *text, locale_t plain, struct tow_writer *bounds)
{
    uint64_t last_ns = 0;
    for (double last = 0;; text++) {
        char *end;
        double us = strtod_l(text, &end, plain);
        text = end + strspn(end, BLANKS);
        if (!(us > last) || !isfinite(us) || (*text && *text != ','))
            return false;
        uint64_t ns = tow_max((uint64_t)((us < LONGEST_US ? us : LONGEST_US) * 1e3 + 0.5), 1);
        if (ns > last_ns)
            tow_put_u64(bounds, ns);
        last = us;
        last_ns = ns;
        if (!*text)
            return !bounds->failed;
    }
}

/* Of too many bounds it keeps an even spread, with the first and the last. */
static void format_bounds(const uint64_t *ns, size_t count, char *text)
{
    static atomic_bool warned;
    size_t kept = tow_min(count, TOW_BOUNDS_MAX);
    if (kept < count && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, BUCKETS " has %zu bounds; histograms keep %zu of them", count, kept);
    for (size_t i = 0; i < kept; i++)
        text += sprintf(text, "%luns,", ns[i ? i * (count - 1) / (kept - 1) : 0]);
}

const char *nx_telemetry_bounds(bool enabled)
{
    static _Thread_local char formatted[TOW_BOUNDS_MAX * sizeof("18446744073709551615ns,")];
    const char *text = enabled ? nx_setting(BUCKETS) : NULL;
    bool exported = enabled && exporter_is("prometheus prometheus_mp");
    if (!text)
        return exported && !nx_setting("TOW_HISTOGRAM_BOUNDS") ? usual_bounds : NULL;
    struct tow_writer bounds = {0};
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    bool parsed = plain && parse_bounds(text, plain, &bounds);
    if (parsed)
        format_bounds((const uint64_t *)bounds.data, bounds.size / sizeof(uint64_t), formatted);
    if (plain)
        freelocale(plain);
    free(bounds.data);
    /* NIXL looks at the text only for an exporter. The agent then says what is wrong with it. */
    return parsed ? formatted : exported ? text : NULL;
}

static void warn_of_other_exporters(void)
{
    static atomic_bool warned;
    const char *name = nx_setting("NIXL_TELEMETRY_EXPORTER");
    bool other = name ? !exporter_is("nop") : nx_setting("NIXL_TELEMETRY_DIR") != NULL;
    if (other && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN,
                "NIXL's telemetry exporter \"%s\" is not supported; "
                "NIXL_TELEMETRY_EXPORTER=prometheus and prometheus_mp are",
                name ? name : "BUFFER");
}

static tow_status read_address(struct wishes *wishes)
{
    uint64_t port = 9090;
    bool local = false;
    tow_status status = read_number("NIXL_TELEMETRY_PROMETHEUS_PORT", UINT16_MAX, &port);
    if (status == TOW_OK)
        status = read_switch("NIXL_TELEMETRY_PROMETHEUS_LOCAL", &local);
    snprintf(wishes->listen, sizeof(wishes->listen), "%s%lu", local ? "127.0.0.1:" : "", port);
    return status;
}

/* NIXL splits at commas alone, and a list with no pattern chooses everything. Towline also splits
 * at blanks and semicolons, so those inside a pattern become "#", which is in no name either. */
static tow_status read_patterns(struct tow_writer *patterns)
{
    const char *text = nx_setting("NIXL_TELEMETRY_ENABLED_METRICS");
    if (!text || !text[strspn(text, "," BLANKS)])
        text = "*";
    while (*(text += strspn(text, "," BLANKS))) {
        size_t length = strcspn(text, ",");
        while (strchr(BLANKS, text[length - 1]))
            length--;
        for (; length; length--, text++)
            tow_put_u8(patterns, strchr(";" BLANKS, *text) ? '#' : (uint8_t)*text);
        tow_put_u8(patterns, ',');
    }
    tow_put_u8(patterns, '\0');
    return patterns->failed ? tow_fail_memory() : TOW_OK;
}

/* Writes a duration for the exporter, within the range that it takes. */
static tow_status read_span(const char *name, const char *unit, uint64_t least, uint64_t most,
                            char text[static 32])
{
    uint64_t value = 0;
    tow_status status = read_number(name, UINT64_MAX, &value);
    if (nx_setting(name))
        snprintf(text, 32, "%lu%s", tow_max(least, tow_min(value, most)), unit);
    return status;
}

static tow_status read_directory(struct wishes *wishes)
{
    static atomic_bool warned;
    wishes->directory = nx_setting("NIXL_TELEMETRY_MULTIPROC_DIR");
    if (!wishes->directory && !nx_setting("TOW_METRICS_DIR") && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "prometheus_mp needs NIXL_TELEMETRY_MULTIPROC_DIR; without it only "
                              "the process that gets the port is exported");
    const char *rank_from = "NIXL_TELEMETRY_RANK_ENV";
    rank_from = nx_setting_exists(rank_from) ? nx_setting(rank_from) : "LOCAL_RANK";
    wishes->rank = rank_from ? nx_setting(rank_from) : NULL;
    tow_status status = read_span("NIXL_TELEMETRY_MP_STALE_TTL", "s", 0, UINT32_MAX, wishes->keep);
    if (status == TOW_OK)
        status = read_span("NIXL_TELEMETRY_RUN_INTERVAL", "ms", 1, INT32_MAX, wishes->interval);
    return status;
}

static tow_status read_wishes(struct wishes *wishes)
{
    tow_status status = read_address(wishes);
    if (status == TOW_OK)
        status = read_patterns(&wishes->patterns);
    if (status == TOW_OK && exporter_is("prometheus_mp"))
        status = read_directory(wishes);
    return status;
}

tow_status nx_telemetry_export(tow_agent *agent, bool enabled, tow_exporter **exporter)
{
    struct wishes wishes = {0};
    bool asked = enabled && exporter_is("prometheus prometheus_mp");
    if (enabled && !asked)
        warn_of_other_exporters();
    if (!asked && !nx_setting("TOW_METRICS_LISTEN"))
        return TOW_OK;
    tow_status status = asked ? read_wishes(&wishes) : TOW_OK;
    tow_setting settings[] = {{"metrics_listen", wishes.listen},
                              {"nixl_metrics", (const char *)wishes.patterns.data},
                              {"metrics_dir", wishes.directory},
                              {"metrics_rank", wishes.rank},
                              {"metrics_keep", wishes.keep},
                              {"metrics_interval", wishes.interval},
                              {0}};
    if (status == TOW_OK)
        status = tow_exporter_create(agent, settings, exporter);
    free(wishes.patterns.data);
    if (status == TOW_OK || status == TOW_ERR_INVALID)
        return status;
    tow_log(TOW_LOG_WARN, "agent \"%s\" exports no metrics: %s", tow_agent_name(agent),
            tow_last_error());
    return TOW_OK;
}
