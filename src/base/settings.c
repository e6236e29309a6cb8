#include "base/settings.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static tow_status read_text(const char *text, void *field)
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

static tow_status read_timeout(const char *text, void *field)
{
    uint64_t *ns = field;
    tow_status status = tow_parse_duration(text, ns);
    if (status == TOW_OK && (*ns < TOW_MS || *ns > INT32_MAX * TOW_MS))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not between 1 ms and 24 days", text);
    return status;
}

static tow_status read_size(const char *text, void *field)
{
    return tow_parse_size(text, field);
}

static tow_status check_level(const char *text, void *field)
{
    tow_log_level level;
    return tow_log_parse_level(text, &level);
}

static const struct known {
    const char *key, *variable;
    tow_status (*read)(const char *text, void *field);
    size_t offset;
} known[] = {
    {"routes", "TOW_ROUTES", read_text, offsetof(struct tow_settings, routes)},
    {"bind", "TOW_BIND", read_text, offsetof(struct tow_settings, bind)},
    {"advertise", "TOW_ADVERTISE", read_text, offsetof(struct tow_settings, advertise)},
    {"threads", "TOW_THREADS", read_width, offsetof(struct tow_settings, threads)},
    {"streams", "TOW_STREAMS", read_width, offsetof(struct tow_settings, streams)},
    {"timeout_ms", "TOW_TIMEOUT_MS", read_timeout, offsetof(struct tow_settings, timeout_ns)},
    {"inbox_size", "TOW_INBOX_SIZE", read_size, offsetof(struct tow_settings, inbox_bytes)},
    {"log", "TOW_LOG", check_level, 0},
};

static bool names(const char *key, const struct known *setting)
{
    return strcasecmp(key, setting->key) == 0 || strcasecmp(key, setting->variable) == 0;
}

static bool is_set(const char *text)
{
    return text && text[strspn(text, " \t\r\n")];
}

static tow_status check_keys(const tow_setting *given)
{
    for (; given && given->key; given++) {
        bool found = false;
        for (size_t i = 0; i < TOW_COUNT(known); i++)
            found |= names(given->key, &known[i]);
        if (!found)
            return tow_fail(TOW_ERR_INVALID, "there is no setting \"%s\"", given->key);
    }
    return TOW_OK;
}

static tow_status read_one(struct tow_settings *settings, const struct known *setting,
                           const tow_setting *given)
{
    const char *source = setting->variable, *text = getenv(source);
    for (; given && given->key; given++) {
        if (names(given->key, setting) && is_set(given->value)) {
            source = setting->key;
            text = given->value;
        }
    }
    if (!is_set(text))
        return TOW_OK;
    tow_status status = setting->read(text, (char *)settings + setting->offset);
    if (status != TOW_OK)
        return tow_fail(status, "%s: %s", source, tow_last_error());
    /* The log is the process's: the variable is only its default. */
    return setting->read == check_level && source == setting->key ? tow_log_set_level(text)
                                                                  : TOW_OK;
}

tow_status tow_settings_read(struct tow_settings *settings, const tow_setting *given)
{
    *settings = (struct tow_settings){.timeout_ns = 30000 * TOW_MS, .inbox_bytes = 4096 * TOW_MIB};
    tow_status status = check_keys(given);
    for (size_t i = 0; status == TOW_OK && i < TOW_COUNT(known); i++)
        status = read_one(settings, &known[i], given);
    if (status != TOW_OK)
        tow_settings_free(settings);
    if (!settings->threads)
        settings->threads = (unsigned)tow_min(tow_cpu_count(), 8);
    return status;
}

void tow_settings_free(struct tow_settings *settings)
{
    free(settings->routes);
    free(settings->bind);
    free(settings->advertise);
    settings->routes = settings->bind = settings->advertise = NULL;
}
