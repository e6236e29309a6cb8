/* Agents, their backends, registration, metadata and notifications. */
#include "nixl/cxx/call.h"

#include <stdexcept>

using towline::Call;

const std::string default_metadata_label = "metadata"; // NOLINT(cert-err58-cpp): allocates nothing

namespace
{
/* Frees what the model has allocated, also when copying it throws. */
template <class T, void (*release)(T *)>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(release), release>>;

nixl_b_params_t map_of(const nx_params &params)
{
    nixl_b_params_t map;
    for (const tow_setting &setting : std::span(params.at, params.count))
        map.emplace(setting.key, setting.value);
    return map;
}

nixl_mem_list_t mems_of(unsigned plugin)
{
    nixl_mem_list_t mems;
    for (nixl_mem_t type : {DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG}) {
        if (nx_plugins[plugin]->memory_types >> type & 1)
            mems.push_back(type);
    }
    return mems;
}

nixl_status_t export_to(nixl_blob_t &blob, Call &call, nx_agent *agent, const tow_list *regions)
{
    tow_bytes bytes{};
    const Owned<tow_bytes, tow_bytes_free> owner(&bytes);
    if (call.then([&] { return nx_metadata_get(agent, regions, call.options(), &bytes); }).ok())
        blob.assign(static_cast<const char *>(bytes.data), bytes.size);
    return call.end();
}

/* For the model's calls that take a list of regions and nothing else. */
nixl_status_t with_regions(Call &&call, nx_agent *agent, const nixl_reg_dlist_t &regions,
                           nx_status (*step)(nx_agent *, const tow_list *, const nx_options *))
{
    const tow_list *list = call.list(regions);
    return call.then([&] { return step(agent, list, call.options()); }).end();
}
} // namespace

nixlAgent::nixlAgent(const std::string &name, const nixlAgentConfig &config)
    : data(std::make_unique<nixlAgentData>())
{
    const nx_config wanted{config.useListenThread, config.captureTelemetry, config.listenPort};
    Call call(__func__);
    const char *text = call.text(name);
    if (call.then([&] { return nx_agent_init(data.get(), text, &wanted); }).ok())
        return;
    if (call.end_quietly() == NIXL_ERR_INVALID_PARAM)
        throw std::invalid_argument(tow_last_error());
    throw std::runtime_error(tow_last_error());
}

nixlAgent::~nixlAgent()
{
    nx_report(__func__, nx_agent_destroy(data.get()));
}

nixl_status_t nixlAgent::getAvailPlugins(std::vector<nixl_backend_t> &plugins)
{
    plugins.clear();
    for (const nx_plugin *plugin : nx_plugins)
        plugins.emplace_back(plugin->name);
    return NIXL_SUCCESS;
}

nixl_status_t nixlAgent::getPluginParams(const nixl_backend_t &plugin, nixl_mem_list_t &mems,
                                         nixl_b_params_t &params) const
{
    Call call(__func__);
    const char *name = call.text(plugin);
    unsigned number = 0;
    if (call.then([&] { return nx_plugin_find(name, &number); }).ok()) {
        mems = mems_of(number);
        params = map_of(nx_plugins[number]->defaults);
    }
    return call.end();
}

nixl_status_t nixlAgent::createBackend(const nixl_backend_t &plugin, const nixl_b_params_t &params,
                                       nixlBackendH *&backend)
{
    Call call(__func__);
    nx_params given{};
    const Owned<nx_params, nx_params_free> owner(&given);
    for (const auto &param : params) {
        const char *key = call.text(param.first), *value = call.text(param.second);
        call.then([&] { return nx_params_set(&given, key, value); });
    }
    const char *name = call.text(plugin);
    unsigned number = 0;
    if (call.then([&] { return nx_backend_create(data.get(), name, &given, &number); }).ok())
        backend = towline::backend_of(number);
    return call.end();
}

nixl_status_t nixlAgent::getBackendParams(const nixlBackendH *backend, nixl_mem_list_t &mems,
                                          nixl_b_params_t &params) const
{
    Call call(__func__);
    unsigned number = backend ? backend->plugin : unsigned{NX_PLUGINS};
    if (call.then([&] { return nx_backend_check(data.get(), number); }).ok()) {
        mems = mems_of(number);
        params = map_of(data->params[number]);
    }
    return call.end();
}

nixl_status_t nixlAgent::registerMem(const nixl_reg_dlist_t &regions, const nixl_opt_args_t *args)
{
    return with_regions(Call(__func__, args), data.get(), regions, nx_register);
}

nixl_status_t nixlAgent::deregisterMem(const nixl_reg_dlist_t &regions, const nixl_opt_args_t *args)
{
    return with_regions(Call(__func__, args), data.get(), regions, nx_deregister);
}

nixl_status_t nixlAgent::queryMem(const nixl_reg_dlist_t &names,
                                  std::vector<nixl_query_resp_t> &answers,
                                  const nixl_opt_args_t *args) const
{
    struct Answer : nx_answer {
        ~Answer()
        {
            nx_params_free(&params);
        }
    };
    static_assert(sizeof(Answer) == sizeof(nx_answer));
    std::vector<Answer> found(names.descCount());
    Call call(__func__, args);
    const tow_list *list = call.list(names);
    if (call.then([&] { return nx_query(data.get(), list, call.options(), found.data()); }).ok()) {
        answers.clear();
        for (const Answer &one : found)
            answers.push_back(one.exists ? std::optional(map_of(one.params)) : std::nullopt);
    }
    return call.end();
}

nixl_status_t nixlAgent::makeConnection(const std::string &peer, const nixl_opt_args_t *args)
{
    Call call(__func__, args);
    const char *name = call.text(peer);
    return call.then([&] { return nx_connect(data.get(), name); }).end();
}

nixl_status_t nixlAgent::getNotifs(nixl_notifs_t &notifications, const nixl_opt_args_t *args)
{
    Call call(__func__, args);
    call.then([&] { return nx_check_remote_backend(data.get(), call.options(), NX_BACKEND); });
    for (size_t i = 0; call.ok() && i < NX_TAKEN_PER_CALL; i++) {
        tow_notification *one = nullptr;
        call.then([&] { return nx_status_of(tow_notification_take(data->agent, 0, &one)); });
        const Owned<tow_notification, tow_notification_free> owner(one);
        if (one)
            notifications[one->sender].emplace_back(static_cast<const char *>(one->data),
                                                    one->size);
    }
    return std::min(call.end(), NIXL_SUCCESS); /* NIXL_IN_PROG only says that none is left */
}

nixl_status_t nixlAgent::genNotif(const std::string &peer, const nixl_blob_t &message,
                                  const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    const char *name = call.text(peer);
    call.then([&] {
        return nx_notify(data.get(), name, message.data(), message.size(), call.options());
    });
    return call.end();
}

nixl_status_t nixlAgent::getLocalMD(nixl_blob_t &blob) const
{
    Call call(__func__);
    return export_to(blob, call, data.get(), nullptr);
}

nixl_status_t nixlAgent::getLocalPartialMD(const nixl_reg_dlist_t &regions, nixl_blob_t &blob,
                                           const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    return export_to(blob, call, data.get(), call.list(regions));
}

nixl_status_t nixlAgent::loadRemoteMD(const nixl_blob_t &blob, std::string &peer)
{
    Call call(__func__);
    char name[TOW_NAME_MAX + 1];
    if (call.then([&] { return nx_metadata_load(data.get(), blob.data(), blob.size(), name); })
            .ok())
        peer = name;
    return call.end();
}

nixl_status_t nixlAgent::invalidateRemoteMD(const std::string &peer)
{
    Call call(__func__);
    const char *name = call.text(peer);
    return call.then([&] { return nx_metadata_invalidate(data.get(), name); }).end();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is NIXL's
nixl_status_t nixlAgent::checkRemoteMD(std::string peer, const nixl_xfer_dlist_t &blocks) const
{
    Call call(__func__);
    const char *name = call.text(peer);
    const tow_list *list = blocks.isEmpty() ? nullptr : call.list(blocks);
    return call.then([&] { return nx_metadata_check(data.get(), name, list); }).end_quietly();
}

nixl_status_t nixlAgent::sendLocalMD(const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    return call.then([&] { return nx_metadata_send(data.get(), nullptr, call.options()); }).end();
}

nixl_status_t nixlAgent::sendLocalPartialMD(const nixl_reg_dlist_t &regions,
                                            const nixl_opt_args_t *args) const
{
    return with_regions(Call(__func__, args), data.get(), regions, nx_metadata_send);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is NIXL's
nixl_status_t nixlAgent::fetchRemoteMD(std::string peer, const nixl_opt_args_t *args)
{
    Call call(__func__, args);
    const char *name = call.text(peer);
    return call.then([&] { return nx_metadata_fetch(data.get(), name, call.options()); }).end();
}

nixl_status_t nixlAgent::invalidateLocalMD(const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    return call.then([&] { return nx_metadata_withdraw(data.get(), call.options()); }).end();
}
