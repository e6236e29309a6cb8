#include "backends/s3/aws/guard.h"

#include "base/chain.h"
#include "base/error.h"

#include <aws/common/logging.h>
#include <aws/common/private/external_module_impl.h>
#include <aws/common/string.h>
#include <aws/sdkutils/private/endpoints_types_impl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

struct guard {
    jmp_buf way_out;
    struct tow_chain blocks; /* all that `guarded` has given out, each with a node in front */
    unsigned long line;      /* the first line that the parser could not read, or 0 */
    char complaint[128];     /* the parser's reason for that */
};

/* The guard that this thread is inside, or NULL. */
static _Thread_local struct guard *guard;

/* AWS's code holds nothing but memory, which the guard lists, and locks within that memory. So a
 * jump out of it is safe. */
void tow_aws_escape(void)
{
    longjmp(guard->way_out, TOW_ERR_INVALID);
}

static void *acquire(struct aws_allocator *allocator, size_t size)
{
    struct tow_chain *node = malloc(sizeof(*node) + size);
    if (!node)
        longjmp(guard->way_out, TOW_ERR_NO_MEMORY);
    tow_chain_append(&guard->blocks, node);
    return node + 1;
}

static void release(struct aws_allocator *allocator, void *block)
{
    struct tow_chain *node = (struct tow_chain *)block - 1;
    tow_chain_remove(node);
    free(node);
}

static struct aws_allocator guarded = {.mem_acquire = acquire, .mem_release = release};

/* Only the parser's log tells that it has skipped a line: a warning gives the reason, and the next
 * message the place. The reason's arguments could be secrets, so only its format is kept. */
static TOW_PRINTF(4, 5) int listen_to(struct aws_logger *logger, enum aws_log_level level,
                                      aws_log_subject_t subject, const char *format, ...)
{
    static const char label[] = " Line: ";
    if (!guard || guard->line)
        return AWS_OP_SUCCESS;
    if (!strstr(format, label)) {
        snprintf(guard->complaint, sizeof(guard->complaint), "%.*s", (int)strcspn(format, ":%"),
                 format);
    } else if (*guard->complaint) {
        char message[128];
        va_list args;
        va_start(args, format);
        vsnprintf(message, sizeof(message), format, args);
        va_end(args);
        const char *place = strstr(message, label);
        guard->line = place ? strtoul(place + strlen(label), NULL, 10) : 0;
    }
    return AWS_OP_SUCCESS;
}

static enum aws_log_level level_of(struct aws_logger *logger, aws_log_subject_t subject)
{
    return AWS_LL_WARN;
}

/* What AWS's own start-up would do, less all that Towline does not use. */
static void start(void)
{
    static struct aws_logger_vtable table = {.log = listen_to, .get_log_level = level_of};
    static struct aws_logger logger = {.vtable = &table};
    aws_logger_set(&logger);
    aws_json_module_init(&guarded);
    aws_endpoints_rule_engine_init();
}

/* A function of its own, since a jump leaves the changed locals of setjmp()'s caller undefined. */
static tow_status run(tow_status (*body)(struct aws_allocator *, void *), void *arg)
{
    switch (setjmp(guard->way_out)) {
    case 0:
        return body(&guarded, arg);
    case TOW_ERR_NO_MEMORY:
        return tow_fail_memory();
    default:
        return tow_fail(TOW_ERR_INVALID, "AWS's library has failed on its input");
    }
}

tow_status tow_aws_guard(tow_status (*body)(struct aws_allocator *allocator, void *arg), void *arg)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    struct guard state = {0}, *outer = guard;
    tow_chain_init(&state.blocks);
    guard = &state;
    tow_status status = run(body, arg);
    guard = outer;
    tow_chain_each (node, &state.blocks)
        free(node);
    return status;
}

tow_status tow_aws_parse(const struct tow_writer *text, struct aws_profile_collection **file)
{
    struct aws_byte_buf buffer = aws_byte_buf_from_array(text->data, text->size);
    *file = aws_profile_collection_new_from_buffer(&guarded, &buffer, AWS_PST_CONFIG);
    if (*guard->complaint || !*file)
        return tow_fail(TOW_ERR_INVALID, "line %lu: %s", guard->line, guard->complaint);
    return TOW_OK;
}

const char *tow_aws_string(struct aws_byte_cursor bytes)
{
    return aws_string_c_str(aws_string_new_from_cursor(&guarded, &bytes));
}

static const struct aws_string *string_of(const char *text)
{
    return aws_string_new_from_c_str(&guarded, text);
}

const struct aws_profile *tow_aws_section(const struct aws_profile_collection *file,
                                          enum aws_profile_section_type type, const char *name)
{
    return file ? aws_profile_collection_get_section(file, type, string_of(name)) : NULL;
}

const char *tow_aws_value(const struct aws_profile *section, const char *parent, const char *key)
{
    const struct aws_profile_property *property =
        section ? aws_profile_get_property(section, string_of(parent ? parent : key)) : NULL;
    if (!property)
        return NULL;
    const struct aws_string *value =
        parent ? aws_profile_property_get_sub_property(property, string_of(key))
               : aws_profile_property_get_value(property);
    return value && value->len ? aws_string_c_str(value) : NULL;
}
