#include "nixl/cxx/call.h"

#include <array>

static_assert(sizeof(nixlBasicDesc) == sizeof(tow_block) &&
              offsetof(nixlBasicDesc, len) == offsetof(tow_block, length));
static_assert(int{NIXL_ERR_NO_TELEMETRY} == NX_NO_TELEMETRY && int{FILE_SEG} == TOW_MEM_FILE);

namespace towline
{
nixlBackendH *backend_of(unsigned plugin)
{
    static constinit auto backends = [] {
        std::array<nixlBackendH, NX_PLUGINS> all{};
        for (unsigned i = 0; i < NX_PLUGINS; i++)
            all[i].plugin = i;
        return all;
    }();
    return &backends[plugin];
}

Call::Call(const char *function, const nixl_opt_args_t *args) : name{function}
{
    if (!args)
        return;
    const nixl_blob_t &message = args->notif ? *args->notif : args->notifMsg;
    converted = nx_options{.notifies = args->notif || args->hasNotif,
                           .skip_merge = args->skipDescMerge,
                           .with_connection = args->includeConnInfo,
                           .notification = {const_cast<char *>(message.data()), message.size()},
                           .host = text(args->ipAddr),
                           .label = text(args->metadataLabel),
                           .port = static_cast<uint16_t>(args->port)};
    require(args->ipAddr.empty() || args->port == converted->port, "the port is not 0 to 65535");
    for (const nixlBackendH *backend : args->backends) {
        require(backend, "a backend among the arguments is null");
        converted->backends |= backend ? 1u << backend->plugin : 0;
    }
}

Call::~Call()
{
    for (tow_list *made : lists)
        tow_list_destroy(made);
}

const nx_options *Call::options() const
{
    return converted ? &*converted : nullptr;
}

const char *Call::text(const std::string &string)
{
    require(string.find('\0') == std::string::npos, "a name or parameter has a NUL byte in it");
    return string.c_str();
}

tow_list *Call::new_list(nixl_mem_t type)
{
    tow_list *&made = lists[lists[0] != nullptr];
    then([&] { return nx_status_of(tow_list_create(static_cast<tow_memory>(type), &made)); });
    return made;
}

const tow_list *Call::list(const nixl_xfer_dlist_t &blocks)
{
    tow_list *made = new_list(blocks.getType());
    if (ok() && !blocks.isEmpty()) {
        const auto *first = reinterpret_cast<const tow_block *>(&blocks[0]);
        status = nx_status_of(tow_list_add_blocks(made, first, blocks.end() - blocks.begin()));
    }
    return made;
}

const tow_list *Call::list(const nixl_reg_dlist_t &regions)
{
    tow_list *made = new_list(regions.getType());
    for (auto at = regions.begin(); ok() && at != regions.end(); ++at) {
        const tow_block block{at->addr, at->len, at->devId};
        status = nx_status_of(
            tow_list_add_described(made, &block, at->metaInfo.data(), at->metaInfo.size()));
    }
    return made;
}

const tow_list *Call::list(const nixl_stride_dlist_t &rows)
{
    tow_list *made = new_list(rows.getType());
    for (auto at = rows.begin(); ok() && at != rows.end(); ++at)
        status = nx_status_of(
            tow_list_add_stride(made, at->addr, at->len, at->devId, at->stride, at->count));
    return made;
}

void Call::require(bool holds, const char *cause)
{
    if (ok() && !holds)
        status = nx_refuse(NX_INVALID_PARAM, cause);
}

nixl_status_t Call::end() const
{
    return static_cast<nixl_status_t>(nx_report(name, status));
}

nixl_status_t Call::end_quietly() const
{
    return static_cast<nixl_status_t>(status);
}
} // namespace towline
