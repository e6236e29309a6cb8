/* NIXL's C++ API, version 1.5.2, on Towline. Link with -lnixl -lnixl_build -lserdes.
 * docs/nixl-cxx.md says how to build with it, and where it differs from NVIDIA's. */
#ifndef TOWLINE_NIXL_H
#define TOWLINE_NIXL_H

#include "nixl_descriptors.h"
#include "nixl_params.h"
#include "nixl_types.h"

#include <memory>
#if __cplusplus >= 202002L
#include <span>
#endif

/* Any number of threads may share an agent. A call that fails logs its cause. */
class nixlAgent
{
  public:
    /* Throws std::invalid_argument for a bad name or setting, and std::runtime_error if the agent
     * cannot start, such as when its listener's port is taken. */
    nixlAgent(const std::string &name, const nixlAgentConfig &config);

    /* Cancels running requests and deregisters everything. */
    ~nixlAgent();

    nixlAgent(nixlAgent &&) = delete;
    nixlAgent &operator=(nixlAgent &&) = delete;

    /* The names that createBackend() takes. */
    nixl_status_t getAvailPlugins(std::vector<nixl_backend_t> &plugins);

    /* The types of memory that a backend would serve, and its default parameters. */
    nixl_status_t getPluginParams(const nixl_backend_t &plugin, nixl_mem_list_t &mems,
                                  nixl_b_params_t &params) const;

    /* An agent has at most one backend of each name. The handle needs no release. */
    nixl_status_t createBackend(const nixl_backend_t &plugin, const nixl_b_params_t &params,
                                nixlBackendH *&backend);

    /* The types of memory that a backend serves, and the parameters in force. */
    nixl_status_t getBackendParams(const nixlBackendH *backend, nixl_mem_list_t &mems,
                                   nixl_b_params_t &params) const;

    /* Registers each descriptor as a region, all or none. */
    nixl_status_t registerMem(const nixl_reg_dlist_t &regions,
                              const nixl_opt_args_t *args = nullptr);

    /* Matches regions by value. On success nobody touches them again. */
    nixl_status_t deregisterMem(const nixl_reg_dlist_t &regions,
                                const nixl_opt_args_t *args = nullptr);

    /* Says whether each file or object exists. `args` names exactly one backend. */
    nixl_status_t queryMem(const nixl_reg_dlist_t &names, std::vector<nixl_query_resp_t> &answers,
                           const nixl_opt_args_t *args) const;

    /* Connects now instead of at the first request, and blocks until that is done. */
    nixl_status_t makeConnection(const std::string &peer, const nixl_opt_args_t *args = nullptr);

    /* Checks a list once against the regions of `agent`, for makeXferReq(). The local side of a
     * request is prepared under NIXL_INIT_AGENT, or with no name. Indices into a strided list count
     * its blocks, not its rows. */
    nixl_status_t prepXferDlist(const std::string &agent, const nixl_xfer_dlist_t &blocks,
                                nixlDlistH *&prepared, const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t prepXferDlist(const std::string &agent, const nixl_stride_dlist_t &rows,
                                nixlDlistH *&prepared, const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t prepXferDlist(const nixl_xfer_dlist_t &blocks, nixlDlistH *&prepared,
                                const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t prepXferDlist(const nixl_stride_dlist_t &rows, nixlDlistH *&prepared,
                                const nixl_opt_args_t *args = nullptr) const;

    /* Frees a prepared list. Requests that were made from it keep working. */
    nixl_status_t releasedDlistH(nixlDlistH *prepared) const;

    /* Makes a request that pairs blocks of two prepared lists by their indices. */
    nixl_status_t makeXferReq(const nixl_xfer_op_t &operation, const nixlDlistH *local,
                              const std::vector<int> &local_indices, const nixlDlistH *remote,
                              const std::vector<int> &remote_indices, nixlXferReqH *&request,
                              const nixl_opt_args_t *args = nullptr) const;
#if __cplusplus >= 202002L
    nixl_status_t makeXferReq(nixl_xfer_op_t operation, const nixlDlistH &local,
                              std::span<const int> local_indices, const nixlDlistH &remote,
                              std::span<const int> remote_indices, nixlXferReqH *&request,
                              const nixl_opt_args_t *args = nullptr) const;
#endif

    /* Makes a request that pairs two lists block by block. For storage, `peer` is the agent's own
     * name. Storage may be either list: NIXL_READ reads it and NIXL_WRITE writes it. */
    nixl_status_t createXferReq(const nixl_xfer_op_t &operation, const nixl_xfer_dlist_t &local,
                                const nixl_xfer_dlist_t &remote, const std::string &peer,
                                nixlXferReqH *&request,
                                const nixl_opt_args_t *args = nullptr) const;

    /* Starts a request without blocking. `args`, if given, replace its notification. */
    nixl_status_t postXferReq(nixlXferReqH *request, const nixl_opt_args_t *args = nullptr) const;

    /* NIXL_SUCCESS once every byte is in place, NIXL_IN_PROG before that, or the failure. */
    nixl_status_t getXferStatus(nixlXferReqH *request) const;

    /* Frees a request, and cancels it if it is running. */
    nixl_status_t releaseXferReq(nixlXferReqH *request) const;

    /* How long a post should take on an idle route. */
    nixl_status_t estimateXferCost(const nixlXferReqH *request, std::chrono::microseconds &duration,
                                   std::chrono::microseconds &margin, nixl_cost_t &method,
                                   const nixl_opt_args_t *args = nullptr) const;

    /* The figures of a request that is done. NIXL_ERR_NO_TELEMETRY if telemetry is off. */
    nixl_status_t getXferTelemetry(const nixlXferReqH *request, nixl_xfer_telem_t &telemetry) const;

    nixl_status_t queryXferBackend(const nixlXferReqH *request, nixlBackendH *&backend) const;

    /* Views for GPU kernels. Both give NIXL_ERR_NOT_SUPPORTED. */
    nixl_status_t prepMemView(const nixl_remote_dlist_t &blocks, nixlMemViewH &view,
                              const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t prepMemView(const nixl_local_dlist_t &blocks, nixlMemViewH &view,
                              const nixl_opt_args_t *args = nullptr) const;
    void releaseMemView(nixlMemViewH view) const;

    /* Appends the notifications that have arrived. */
    nixl_status_t getNotifs(nixl_notifs_t &notifications, const nixl_opt_args_t *args = nullptr);

    /* Queues a notification. Those for one peer arrive in order. */
    nixl_status_t genNotif(const std::string &peer, const nixl_blob_t &message,
                           const nixl_opt_args_t *args = nullptr) const;

    /* How to reach the agent, and all its regions of memory. */
    nixl_status_t getLocalMD(nixl_blob_t &blob) const;

    /* Only the given regions. An empty list gives only how to reach the agent. */
    nixl_status_t getLocalPartialMD(const nixl_reg_dlist_t &regions, nixl_blob_t &blob,
                                    const nixl_opt_args_t *args = nullptr) const;

    /* Loads a peer or adds to it, and gives its name. */
    nixl_status_t loadRemoteMD(const nixl_blob_t &blob, std::string &peer);

    /* Forgets a peer. Its requests fail. */
    nixl_status_t invalidateRemoteMD(const std::string &peer);

    /* NIXL_SUCCESS if the peer is loaded and its regions hold all of `blocks`. */
    nixl_status_t checkRemoteMD(std::string peer, const nixl_xfer_dlist_t &blocks) const;

    /* These four queue their work. They address the listener at `args->ipAddr` if that is set, and
     * otherwise the store, which is etcd or a TCPStore. */
    nixl_status_t sendLocalMD(const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t sendLocalPartialMD(const nixl_reg_dlist_t &regions,
                                     const nixl_opt_args_t *args = nullptr) const;
    nixl_status_t fetchRemoteMD(std::string peer, const nixl_opt_args_t *args = nullptr);
    nixl_status_t invalidateLocalMD(const nixl_opt_args_t *args = nullptr) const;

  private:
    const std::unique_ptr<nixlAgentData> data;
};

#endif
