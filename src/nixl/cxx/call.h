/* The handles of the C++ API, and how the arguments of a call become the model's. */
#pragma once

#include "nixl.h"

extern "C" {
#include "nixl/model/metadata.h"
#include "nixl/model/transfer.h"
}

class nixlAgentData : public nx_agent
{
};

/* There is one for each plugin, which all agents share. */
class nixlBackendH
{
  public:
    unsigned plugin;
};

class nixlDlistH : public nx_prepared
{
};

class nixlXferReqH : public nx_request
{
  public:
    std::atomic<bool> failure_logged; /* a failed request is often polled again */
};

namespace towline
{
nixlBackendH *backend_of(unsigned plugin);

/* One call of an agent's. It converts arguments, owns what that makes, and keeps the first failure.
 * The converted arguments are usable while the status is NX_SUCCESS. */
class Call
{
  public:
    /* `args` may be null, and must outlive the call. */
    explicit Call(const char *function, const nixl_opt_args_t *args = nullptr);
    ~Call();
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    /* Null if the caller gave no arguments. */
    const nx_options *options() const;

    /* Refuses a string with a NUL in it, which the model would take for a shorter one. */
    const char *text(const std::string &string);

    /* A call has at most two lists. */
    const tow_list *list(const nixl_xfer_dlist_t &blocks);
    const tow_list *list(const nixl_reg_dlist_t &regions);
    const tow_list *list(const nixl_stride_dlist_t &rows);

    /* Fails the call with NX_INVALID_PARAM unless `holds`. */
    void require(bool holds, const char *cause);

    /* Runs `step` unless the call has failed, and keeps its status. */
    template <class Step> Call &then(Step step)
    {
        if (status == NX_SUCCESS)
            status = step();
        return *this;
    }

    bool ok() const
    {
        return status == NX_SUCCESS;
    }

    /* The status for the caller. end() also logs a failure. */
    nixl_status_t end() const;
    nixl_status_t end_quietly() const;

  private:
    tow_list *new_list(nixl_mem_t type);

    const char *name;
    nx_status status = NX_SUCCESS;
    std::optional<nx_options> converted;
    tow_list *lists[2] = {};
};
} // namespace towline
