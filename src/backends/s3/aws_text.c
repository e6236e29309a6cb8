#include "backends/s3/aws_text.h"

#include "backends/s3/text.h"
#include "base/error.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define KEY_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NO_KEY SIZE_MAX

struct respelling {
    struct tow_writer *out;
    const char *profile;
    bool is_config;
    unsigned line;

    size_t key_indent;  /* of the last key in this section, or NO_KEY */
    bool key_has_value; /* so the lines under it are more of that value, and no settings */

    bool has_prefixed, has_bare; /* the profile's heading has come with "profile", and without */
    unsigned near_line;          /* of a heading that is almost the profile's, or 0 */
};

char *tow_aws_unquote(char *text)
{
    text = tow_s3_trim(text);
    size_t size = strlen(text);
    if (size < 2 || !strchr("\"'", *text) || text[size - 1] != *text)
        return text;
    text[size - 1] = '\0';
    return text + 1;
}

void tow_aws_put_name(struct tow_writer *out, const char *name)
{
    for (; *name; name++)
        tow_s3_print(out, strchr(KEY_BYTES "-.", *name) ? "%c" : "%%%02X", (uint8_t)*name);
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
    text = tow_s3_trim(text);
    char *profile = after_word(text, "profile"), *services = after_word(text, "services");
    char *name = tow_aws_unquote(profile ? profile : services ? services : text);
    bool is_profile = state->is_config ? profile || (!services && strcmp(name, "default") == 0)
                                       : !profile && !services;
    if (is_profile && strcmp(name, state->profile) == 0)
        *(profile ? &state->has_prefixed : &state->has_bare) = true;
    else if (!services && strcasecmp(name, state->profile) == 0)
        state->near_line = state->line;

    bool is_services = services && state->is_config;
    tow_s3_print(state->out, "[%s", is_services ? "services " : state->is_config ? "profile " : "");
    /* The parser takes no other kind of section, so those get a name that no profile has. */
    if ((is_profile || is_services) && *name)
        tow_aws_put_name(state->out, name);
    else
        tow_s3_print(state->out, "%%other");
    tow_s3_print(state->out, "]");
    state->key_indent = NO_KEY;
}

/* A line belongs to the key above it only if it is indented further than that key. */
static tow_status put_line(struct respelling *state, char *line)
{
    size_t indent = strspn(line, BLANKS);
    bool nested = state->key_indent != NO_KEY && indent > state->key_indent;
    line += indent;
    char *end = strchr(line, ']');
    if (is_comment(line))
        return TOW_OK;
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
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    if (has_key)
        *sign = '=';
    if (!nested) {
        const char *value = line + strcspn(line, "=");
        state->key_indent = indent;
        state->key_has_value = *value && !is_comment(value + 1);
    }
    tow_s3_print(state->out, "%s%s", nested ? " " : "", line);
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

/* Gives terminated UTF-8, which the caller frees even after a failure. */
static tow_status decode(const char *bytes, size_t size, char **text)
{
    size_t room = 2 * size;
    char *to = *text = calloc(room + 1, 1);
    if (!to)
        return tow_fail_memory();
    if (size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0)) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        bool opened = (intptr_t)converter != -1;
        int error = opened && iconv(converter, (char **)&bytes, &size, &to, &room) == 0 ? 0 : errno;
        if (opened)
            iconv_close(converter);
        if (error)
            return tow_fail_errno(TOW_ERR_INVALID, error, "it cannot be decoded as UTF-16");
    } else if (size) {
        to = mempcpy(to, bytes, size);
    }
    if (strlen(*text) != (size_t)(to - *text))
        return tow_fail(TOW_ERR_INVALID, "it holds a zero byte; save it as UTF-8");
    return TOW_OK;
}

/* Drops byte order marks, and gives no-break spaces and line ends their plain form. */
static void make_plain(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (strncmp(from, "\xef\xbb\xbf", 3) == 0) {
            from += 2;
        } else if (strncmp(from, "\xc2\xa0", 2) == 0) {
            *to++ = ' ';
            from++;
        } else if (*from == '\r') {
            *to++ = '\n';
            from += from[1] == '\n';
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
}

tow_status tow_aws_respell(const void *bytes, size_t size, bool is_config, const char *profile,
                           struct tow_writer *out)
{
    struct respelling state = {out, profile, is_config, .key_indent = NO_KEY};
    char *text;
    tow_status status = decode(bytes, size, &text);
    if (status == TOW_OK)
        make_plain(text);
    for (char *rest = text, *line; status == TOW_OK && (line = strsep(&rest, "\n"));) {
        state.line++;
        status = put_line(&state, line);
        tow_put_u8(out, '\n');
    }
    free(text);
    if (status == TOW_OK)
        status = out->failed ? tow_fail_memory() : check_headings(&state);
    return status;
}
