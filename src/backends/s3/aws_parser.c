#include "backends/s3/aws_parser.h"

#include "backends/s3/aws_text.h"
#include "base/chain.h"
#include "base/error.h"

#include <aws/common/logging.h>
#include <aws/common/string.h>
#include <aws/sdkutils/aws_profile.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    NAME_MAX_BYTES = 1023
};

struct tow_aws_file {
    struct aws_profile_collection *sections;

    /* All that the parser has allocated, each with a link in front. */
    struct aws_allocator allocator;
    struct tow_chain blocks;

    /* The first line that the parser could not read, and why. */
    char complaint[128];
    unsigned long line;
};

/* A name in the form that look-ups take, with no allocation. */
union name {
    struct aws_string string;
    char room[sizeof(struct aws_string) + NAME_MAX_BYTES];
};

/* What this thread is in the middle of. */
static _Thread_local struct tow_aws_file *being_parsed;
static _Thread_local jmp_buf *way_out;

/* The library holds nothing but memory, which its files list, so a jump out of it is safe. */
static _Noreturn void escape(bool out_of_memory)
{
    being_parsed = NULL;
    longjmp(*way_out, out_of_memory ? TOW_ERR_NO_MEMORY : TOW_ERR_INVALID);
}

void tow_aws_escape(void)
{
    escape(false);
}

tow_status tow_aws_guard(tow_status (*body)(void *arg), void *arg)
{
    jmp_buf here;
    tow_status status;
    way_out = &here;
    switch (setjmp(here)) {
    case 0:
        status = body(arg);
        break;
    case TOW_ERR_NO_MEMORY:
        status = tow_fail_memory();
        break;
    default:
        status = tow_fail(TOW_ERR_INVALID, "aws-c-sdkutils has failed on the AWS files");
    }
    way_out = NULL;
    return status;
}

static void *acquire(struct aws_allocator *allocator, size_t size)
{
    struct tow_aws_file *file = allocator->impl;
    struct tow_chain *node = malloc(sizeof(*node) + size);
    if (!node)
        escape(true);
    tow_chain_append(&file->blocks, node);
    return node + 1;
}

static void release(struct aws_allocator *allocator, void *block)
{
    struct tow_chain *node = (struct tow_chain *)block - 1;
    tow_chain_remove(node);
    free(node);
}

/* Only its log tells that the parser has skipped a line: a warning gives the reason, and the next
 * message the place. The reason's arguments could be secrets, so only its format is kept. */
static TOW_PRINTF(4, 5) int listen_to(struct aws_logger *logger, enum aws_log_level level,
                                      aws_log_subject_t subject, const char *format, ...)
{
    static const char label[] = " Line: ";
    struct tow_aws_file *file = being_parsed;
    if (!file || file->line)
        return AWS_OP_SUCCESS;
    if (!strstr(format, label)) {
        snprintf(file->complaint, sizeof(file->complaint), "%.*s", (int)strcspn(format, ":%"),
                 format);
    } else if (*file->complaint) {
        char message[128];
        va_list args;
        va_start(args, format);
        vsnprintf(message, sizeof(message), format, args);
        va_end(args);
        const char *place = strstr(message, label);
        file->line = place ? strtoul(place + strlen(label), NULL, 10) : 0;
    }
    return AWS_OP_SUCCESS;
}

static enum aws_log_level level_of(struct aws_logger *logger, aws_log_subject_t subject)
{
    return AWS_LL_WARN;
}

static void start_listening(void)
{
    static struct aws_logger_vtable table = {.log = listen_to, .get_log_level = level_of};
    static struct aws_logger logger = {.vtable = &table};
    aws_logger_set(&logger);
}

tow_status tow_aws_parse(const struct tow_writer *text, bool is_config, struct tow_aws_file **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_listening);
    struct tow_aws_file *file = *out = calloc(1, sizeof(*file));
    if (!file)
        return tow_fail_memory();
    file->allocator =
        (struct aws_allocator){.mem_acquire = acquire, .mem_release = release, .impl = file};
    tow_chain_init(&file->blocks);
    being_parsed = file;
    struct aws_byte_buf buffer = aws_byte_buf_from_array(text->data, text->size);
    file->sections = aws_profile_collection_new_from_buffer(
        &file->allocator, &buffer, is_config ? AWS_PST_CONFIG : AWS_PST_CREDENTIALS);
    being_parsed = NULL;
    if (*file->complaint || !file->sections)
        return tow_fail(TOW_ERR_INVALID, "line %lu: %s", file->line, file->complaint);
    return TOW_OK;
}

void tow_aws_free(struct tow_aws_file *file)
{
    for (struct tow_chain *node; file && (node = tow_chain_pop(&file->blocks));)
        free(node);
    free(file);
}

static const struct aws_string *name_of(union name *name, const char *text)
{
    size_t size = strnlen(text, NAME_MAX_BYTES);
    memset(name, 0, sizeof(*name));
    memcpy(name->room + offsetof(struct aws_string, len), &size, sizeof(size));
    memcpy(name->room + offsetof(struct aws_string, bytes), text, size);
    return &name->string;
}

tow_status tow_aws_find(const struct tow_aws_file *file, bool services, const char *name,
                        const struct aws_profile **section)
{
    union name key;
    struct tow_writer spelled = {0};
    tow_aws_put_name(&spelled, name);
    bool fits = !spelled.failed && spelled.size && spelled.size <= NAME_MAX_BYTES;
    name_of(&key, fits ? (const char *)spelled.data : "");
    free(spelled.data);
    enum aws_profile_section_type type =
        services ? AWS_PROFILE_SECTION_TYPE_SERVICES : AWS_PROFILE_SECTION_TYPE_PROFILE;
    *section = file ? aws_profile_collection_get_section(file->sections, type, &key.string) : NULL;
    return spelled.failed ? tow_fail_memory() : TOW_OK;
}

const char *tow_aws_value(const struct aws_profile *section, const char *parent, const char *key)
{
    union name name;
    const struct aws_profile_property *property =
        section ? aws_profile_get_property(section, name_of(&name, parent ? parent : key)) : NULL;
    if (!property)
        return NULL;
    const struct aws_string *value =
        parent ? aws_profile_property_get_sub_property(property, name_of(&name, key))
               : aws_profile_property_get_value(property);
    return value && value->len ? aws_string_c_str(value) : NULL;
}
