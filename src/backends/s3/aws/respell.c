#include "backends/s3/aws/respell.h"

#include "base/error.h"
#include "engines/objects/text.h"

#include <aws/common/byte_buf.h>
#include <ctype.h>
#include <strings.h>

#define BLANKS " \t"
#define KEY_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define NO_KEY SIZE_MAX

struct respelling {
    struct tow_writer *out;
    const char *profile;
    bool is_config;
    unsigned line;

    size_t key_indent;  /* of the last key in this section, or NO_KEY */
    bool key_has_value; /* so lines indented under that key continue its value */

    bool has_prefixed, has_bare; /* whether [profile NAME] and [NAME] have been seen */
    unsigned near_line;          /* of a heading that is almost the profile's, or 0 */
};

char *tow_aws_unquote(char *text)
{
    text = tow_trim(text);
    size_t size = strlen(text);
    if (size < 2 || !strchr("\"'", *text) || text[size - 1] != *text)
        return text;
    text[size - 1] = '\0';
    return text + 1;
}

/* Whether nothing is left of a line but blanks and a comment. */
static bool is_comment(const char *text)
{
    text += strspn(text, BLANKS);
    return !*text || *text == '#' || *text == ';';
}

/* Returns what follows `word` and a blank at the start of `text`, or NULL. */
static char *after_word(char *text, const char *word)
{
    size_t size = strlen(word);
    return strncasecmp(text, word, size) == 0 && isblank((uint8_t)text[size]) ? text + size : NULL;
}

/* `text` is what the brackets hold. */
static void put_heading(struct respelling *state, char *text)
{
    text = tow_trim(text);
    char *profile = after_word(text, "profile"), *services = after_word(text, "services");
    char *name = tow_aws_unquote(profile ? profile : services ? services : text);
    bool is_profile = state->is_config ? profile || (!services && strcmp(name, "default") == 0)
                                       : !profile && !services;
    bool is_wanted = is_profile && strcmp(name, state->profile) == 0;
    if (is_wanted)
        *(profile ? &state->has_prefixed : &state->has_bare) = true;
    else if (!services && strcasecmp(name, state->profile) == 0)
        state->near_line = state->line;

    if (services && state->is_config)
        tow_put_format(state->out, "[services %s]", name);
    else
        tow_put_format(state->out, is_wanted ? "[default]" : "[profile other]");
    state->key_indent = NO_KEY;
}

/* A line belongs to the key above it only if it is indented further than that key. */
static tow_status put_line(struct respelling *state, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    size_t indent = strspn(line, BLANKS);
    bool nested = state->key_indent != NO_KEY && indent > state->key_indent;
    if (!*tow_trim(line)) /* this cuts the CR of a CRLF */
        return TOW_OK;
    if (strchr(line, '\r'))
        return tow_fail(TOW_ERR_INVALID, "line %u ends in CR alone; use LF or CRLF", state->line);
    if (is_comment(line))
        return TOW_OK;
    line += indent;
    if (strstr(line, NO_BREAK_SPACE))
        return tow_fail(TOW_ERR_INVALID, "line %u holds a no-break space", state->line);
    char *end = strchr(line, ']');
    if (*line == '[' && end && !nested) {
        *end = '\0';
        put_heading(state, line + 1);
        return is_comment(end + 1)
                   ? TOW_OK
                   : tow_fail(TOW_ERR_INVALID, "line %u has more than its heading", state->line);
    }

    char *sign = line + strspn(line, KEY_BYTES);
    sign += strspn(sign, BLANKS);
    bool has_key = *sign == '=' || (*sign == ':' && sign[1] != '/');
    if (nested && state->key_has_value && (has_key || *line == '['))
        return tow_fail(TOW_ERR_INVALID,
                        "line %u is indented, which makes it part of the value above it",
                        state->line);
    for (char *at = line; has_key && at < sign; at++)
        *at = (char)aws_lookup_table_to_lower_get()[(uint8_t)*at];
    if (has_key)
        *sign = '=';
    if (!nested) {
        const char *value = line + strcspn(line, "=");
        state->key_indent = indent;
        state->key_has_value = *value && !is_comment(value + 1);
    }
    tow_put_format(state->out, "%s%s", nested ? " " : "", line);
    return TOW_OK;
}

static tow_status check_headings(const struct respelling *state)
{
    const char *profile = state->profile;
    if (state->has_prefixed && state->has_bare)
        return tow_fail(TOW_ERR_INVALID, "it has both [default] and [profile default], and AWS's "
                                         "tools differ on which counts; keep one");
    if (state->near_line && !state->has_prefixed && !state->has_bare)
        return tow_fail(TOW_ERR_INVALID, "line %u: AWS's tools read this profile only from [%s%s]",
                        state->near_line,
                        state->is_config && strcmp(profile, "default") != 0 ? "profile " : "",
                        profile);
    return TOW_OK;
}

tow_status tow_aws_respell(char *text, bool is_config, const char *profile, struct tow_writer *out)
{
    struct respelling state = {out, profile, is_config, .key_indent = NO_KEY};
    for (char *line; (line = strsep(&text, "\n"));) {
        state.line++;
        if (put_line(&state, line) != TOW_OK)
            return TOW_ERR_INVALID;
        tow_put_u8(out, '\n');
    }
    return out->failed ? tow_fail_memory() : check_headings(&state);
}
