#include "backends/ucx/census.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t tow_ucx_count_endpoints(const struct tow_ucx_worker *worker)
{
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_NAME};
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME};
    if (!tow_ucp.read_file || tow_ucp.context_query(worker->context->handle, &context) != UCS_OK ||
        tow_ucp.worker_query(worker->handle, &about) != UCS_OK)
        return UINT64_MAX;
    char path[sizeof(context.name) + sizeof(about.name) + 40];
    snprintf(path, sizeof(path), "/ucp/context/%s/worker/%s/num_all_eps", context.name, about.name);
    uint64_t text[16], count = UINT64_MAX; /* room for a ucs_string_buffer_t of any version */
    tow_ucp.text_init(text);
    if (tow_ucp.read_file(path, text) == UCS_OK && isdigit((unsigned char)*tow_ucp.text_of(text)))
        count = strtoull(tow_ucp.text_of(text), NULL, 10);
    tow_ucp.text_cleanup(text);
    return count;
}
