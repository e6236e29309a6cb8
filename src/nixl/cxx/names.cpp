/* The names of the enumerators. */
#include "nixl_types.h"

#include <cstring>
#include <span>

namespace
{
/* Callers may pass any integer as an enumerator, so its bytes are read rather than its value. */
template <class Enum> int64_t number_of(const Enum &enumerator)
{
    int32_t number;
    static_assert(sizeof(number) == sizeof(enumerator));
    memcpy(&number, &enumerator, sizeof(number));
    return number;
}

const char *pick(std::span<const char *const> names, int64_t index, const char *otherwise)
{
    return index >= 0 && index < std::ssize(names) ? names[index] : otherwise;
}
} // namespace

std::string nixlEnumStrings::memTypeStr(const nixl_mem_t &mem)
{
    static const char *const names[] = {"DRAM_SEG", "VRAM_SEG", "BLK_SEG", "OBJ_SEG", "FILE_SEG"};
    return pick(names, number_of(mem), "BAD_SEG");
}

std::string nixlEnumStrings::xferOpStr(const nixl_xfer_op_t &op)
{
    static const char *const names[] = {"READ", "WRITE"};
    return pick(names, number_of(op), "BAD_OP");
}

std::string nixlEnumStrings::statusStr(const nixl_status_t &status)
{
    static const char *const downwards[] = {
        "NIXL_IN_PROG",           "NIXL_SUCCESS",           "NIXL_ERR_NOT_POSTED",
        "NIXL_ERR_INVALID_PARAM", "NIXL_ERR_BACKEND",       "NIXL_ERR_NOT_FOUND",
        "NIXL_ERR_MISMATCH",      "NIXL_ERR_NOT_ALLOWED",   "NIXL_ERR_REPOST_ACTIVE",
        "NIXL_ERR_UNKNOWN",       "NIXL_ERR_NOT_SUPPORTED", "NIXL_ERR_REMOTE_DISCONNECT",
        "NIXL_ERR_CANCELED",      "NIXL_ERR_NO_TELEMETRY"};
    return pick(downwards, NIXL_IN_PROG - number_of(status), "BAD_STATUS");
}
