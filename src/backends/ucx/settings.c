#include "backends/ucx/settings.h"

#include "base/error.h"
#include "base/parse.h"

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

#define FIELD(name) offsetof(struct tow_ucx_settings, name)

const struct tow_known_setting tow_ucx_known_settings[] = {
    {"ucx_method", "TOW_UCX_METHOD", read_method, FIELD(method)},
    {"ucx_workers", "TOW_UCX_WORKERS", tow_setting_width, FIELD(workers)},
    {"ucx_threads", "TOW_UCX_THREADS", tow_setting_width, FIELD(threads)},
    {"ucx_error_mode", "TOW_UCX_ERROR_MODE", read_error_mode, FIELD(ignores_errors)},
};
