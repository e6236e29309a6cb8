/* The monotonic clock, in four units. */
#ifndef TOWLINE_NIXL_TIME_H
#define TOWLINE_NIXL_TIME_H

#include <chrono>
#include <cstdint>

namespace nixlTime
{
using namespace std::chrono;

using ns_t = uint64_t;
using us_t = uint64_t;
using ms_t = uint64_t;
using sec_t = uint64_t;

inline ns_t getNs()
{
    return steady_clock::now().time_since_epoch() / nanoseconds(1);
}

inline us_t getUs()
{
    return getNs() / 1'000;
}

inline ms_t getMs()
{
    return getNs() / 1'000'000;
}

inline sec_t getSec()
{
    return getNs() / 1'000'000'000;
}
} // namespace nixlTime

#endif
