#include "base/parse.h"

#include "base/error.h"

#include <strings.h>

#define BLANKS " \t\r\n"

struct unit {
    const char *spellings;
    uint64_t scale;
};

bool tow_word_in(const char *text, const char *words)
{
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, BLANKS);
    if (text[length + strspn(text + length, BLANKS)])
        return false;
    while (*words) {
        size_t word = strcspn(words, " ");
        if (word == length && strncasecmp(text, words, length) == 0)
            return true;
        words += word + strspn(words + word, " ");
    }
    return false;
}

tow_status tow_parse_item(const char **cursor, char *item, size_t size)
{
    const char *start = *cursor + strspn(*cursor, ",;" BLANKS);
    size_t length = strcspn(start, ",;" BLANKS);
    if (length == 0)
        return TOW_PENDING;
    if (length >= size)
        return tow_fail(TOW_ERR_INVALID, "\"%.40s...\" is longer than %zu bytes", start, size - 1);
    tow_text_copy(item, length + 1, start);
    *cursor = start + length;
    return TOW_OK;
}

tow_status tow_parse_bool(const char *text, bool *value)
{
    bool yes = tow_word_in(text, "1 y yes t true on enable enabled");
    if (!yes && !tow_word_in(text, "0 n no f false off disable disabled"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither yes nor no", text);
    *value = yes;
    return TOW_OK;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* A decimal number and one of `units`, the first of which is the default. Needs no locale. */
static bool parse_scaled(const char *text, const struct unit *units, size_t count, uint64_t *value)
{
    unsigned __int128 digits = 0, divisor = 1;
    bool fraction = false;
    text += strspn(text, BLANKS);
    if (!is_digit(text[*text == '.']))
        return false;
    for (; is_digit(*text) || *text == '_' || (*text == '.' && !fraction); text++) {
        if (!is_digit(*text)) {
            fraction |= *text == '.';
            continue;
        }
        digits = digits * 10 + (unsigned)(*text - '0');
        divisor *= fraction ? 10 : 1;
        if (digits > UINT64_MAX || divisor > UINT64_MAX)
            return false;
    }
    bool bare = text[strspn(text, BLANKS)] == '\0';
    for (size_t i = 0; i < count; i++) {
        if (!bare && !tow_word_in(text, units[i].spellings))
            continue;
        unsigned __int128 scaled = digits * units[i].scale;
        *value = (uint64_t)(scaled / divisor);
        return scaled / divisor <= UINT64_MAX && (units[i].scale > 1 || scaled % divisor == 0);
    }
    return false;
}

tow_status tow_parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {{"b byte bytes", 1},
                                        {"k kb ki kib", TOW_KIB},
                                        {"m mb mi mib", TOW_MIB},
                                        {"g gb gi gib", TOW_KIB * TOW_MIB},
                                        {"t tb ti tib", TOW_MIB * TOW_MIB}};
    if (!parse_scaled(text, units, TOW_COUNT(units), bytes))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a size such as 4096, 32K or 1 GiB", text);
    return TOW_OK;
}

tow_status tow_parse_duration(const char *text, uint64_t *ns)
{
    static const struct unit units[] = {{"ms msec", TOW_MS},
                                        {"s sec secs second seconds", 1000 * TOW_MS},
                                        {"m min mins minute minutes", 60000 * TOW_MS},
                                        {"h hour hours", 3600000 * TOW_MS}};
    if (!parse_scaled(text, units, TOW_COUNT(units), ns))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a duration such as 500, 500ms or 30s",
                        text);
    return TOW_OK;
}

tow_status tow_parse_instant(const char *text, uint64_t *ns)
{
    static const struct unit units[] = {
        {"ns nsec", 1}, {"us usec \u00b5s \u03bcs", TOW_US}, {"ms msec", TOW_MS}};
    if (!parse_scaled(text, units, TOW_COUNT(units), ns))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a time such as 180ns or 2us", text);
    return TOW_OK;
}

tow_status tow_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
    static const struct unit none = {"", 1};
    uint64_t parsed;
    if (!parse_scaled(text, &none, 1, &parsed) || parsed < least || parsed > most)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a whole number from %lu to %lu", text,
                        least, most);
    *value = parsed;
    return TOW_OK;
}

tow_status tow_parse_host(const char *text, char *host, size_t size, uint16_t *port)
{
    const char *start = text + strspn(text, BLANKS);
    const char *colon = strchr(start, ':');
    size_t length = strcspn(start, BLANKS);
    if (*start == '[') {
        const char *end = strchr(++start, ']');
        if (!end || (end[1] != ':' && end[1 + strspn(end + 1, BLANKS)]))
            return tow_fail(TOW_ERR_INVALID, "\"%s\" is not of the form [address]:port", text);
        length = (size_t)(end - start);
        colon = end[1] == ':' ? end + 1 : NULL;
    } else if (colon && strchr(colon + 1, ':')) {
        colon = NULL;
    } else if (colon) {
        length = (size_t)(colon - start);
    }
    if (length >= size)
        return tow_fail(TOW_ERR_INVALID, "the host name \"%.40s...\" is too long", start);
    uint64_t number = *port;
    if (colon && tow_parse_count(colon + 1, 0, UINT16_MAX, &number) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" has a bad port: %s", text, tow_last_error());
    tow_text_copy(host, length + 1, start);
    *port = (uint16_t)number;
    return TOW_OK;
}
