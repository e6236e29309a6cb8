/* The plain types of NIXL's C++ API, version 1.5.2. Programs that were compiled with NVIDIA's
 * headers hold these layouts too, so no member may be added, removed or moved. */
#ifndef TOWLINE_NIXL_TYPES_H
#define TOWLINE_NIXL_TYPES_H

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

class nixlAgentData;
class nixlBackendH; /* a backend of an agent */
class nixlDlistH;   /* a prepared list */
class nixlSerDes;
class nixlXferReqH; /* a request */

using nixlMemViewH = void *;

enum nixl_mem_t {
    DRAM_SEG,
    VRAM_SEG,
    BLK_SEG,
    OBJ_SEG,
    FILE_SEG,
};

enum nixl_xfer_op_t {
    NIXL_READ,
    NIXL_WRITE,
};

/* Failures are negative. Their causes go to Towline's log. */
enum nixl_status_t {
    NIXL_IN_PROG = 1,
    NIXL_SUCCESS = 0,
    NIXL_ERR_NOT_POSTED = -1,
    NIXL_ERR_INVALID_PARAM = -2,
    NIXL_ERR_BACKEND = -3,
    NIXL_ERR_NOT_FOUND = -4,
    NIXL_ERR_MISMATCH = -5,
    NIXL_ERR_NOT_ALLOWED = -6,
    NIXL_ERR_REPOST_ACTIVE = -7,
    NIXL_ERR_UNKNOWN = -8,
    NIXL_ERR_NOT_SUPPORTED = -9,
    NIXL_ERR_REMOTE_DISCONNECT = -10,
    NIXL_ERR_CANCELED = -11,
    NIXL_ERR_NO_TELEMETRY = -12,
};

/* Threads may share an agent under any of these. */
enum class nixl_thread_sync_t {
    NIXL_THREAD_SYNC_NONE,
    NIXL_THREAD_SYNC_STRICT,
    NIXL_THREAD_SYNC_RW,
    NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE,
};

enum class nixl_cost_t {
    ANALYTICAL_BACKEND = 0,
};

namespace nixlEnumStrings
{
std::string memTypeStr(const nixl_mem_t &mem);
std::string xferOpStr(const nixl_xfer_op_t &op);
std::string statusStr(const nixl_status_t &status);
} // namespace nixlEnumStrings

using nixl_backend_t = std::string;
using nixl_telemetry_plugin_t = std::string;
using nixl_blob_t = std::string; /* any bytes */
using nixl_mem_list_t = std::vector<nixl_mem_t>;
using nixl_b_params_t = std::unordered_map<std::string, std::string>;
using nixl_notifs_t = std::unordered_map<std::string, std::vector<nixl_blob_t>>; /* by sender */
using nixl_query_resp_t = std::optional<nixl_b_params_t>; /* empty for what does not exist */
using chrono_point_t = std::chrono::steady_clock::time_point;
using chrono_period_us_t = std::chrono::microseconds;

/* The name under which the local side of a request is prepared. */
#define NIXL_INIT_AGENT ""

inline constexpr uint16_t default_comm_port = 8888;
extern const std::string default_metadata_label;
extern const std::string nixl_null_agent;

struct nixlAgentOptionalArgs {
    std::vector<nixlBackendH *> backends; /* that the call may use; empty allows all */

    /* The notification of a request: `notif` if it is set, or else `notifMsg` if `hasNotif` is. */
    std::optional<nixl_blob_t> notif;
    nixl_blob_t notifMsg;
    bool hasNotif = false;

    bool skipDescMerge = false;   /* move adjacent blocks one by one */
    bool includeConnInfo = false; /* partial metadata also says how to reach the agent */

    /* The listener that a metadata call addresses. Without one, the call goes to the store. */
    std::string ipAddr;
    int port = default_comm_port;

    std::string metadataLabel; /* of partial metadata in the store */
    nixl_blob_t customParam;   /* has no effect */
};
using nixl_opt_args_t = nixlAgentOptionalArgs;

struct nixlXferTelemetry {
    chrono_point_t startTime;
    chrono_period_us_t postDuration;
    chrono_period_us_t xferDuration; /* includes the post */
    size_t totalBytes;
    size_t descCount;
};
using nixl_xfer_telem_t = nixlXferTelemetry;

#endif
