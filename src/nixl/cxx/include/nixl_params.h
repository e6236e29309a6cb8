/* An agent's configuration. Its layout is that of NIXL 1.5.2. */
#ifndef TOWLINE_NIXL_PARAMS_H
#define TOWLINE_NIXL_PARAMS_H

#include "nixl_types.h"

/* Only `useListenThread`, `listenPort` and `captureTelemetry` have an effect. */
struct nixlAgentConfig {
    static constexpr bool kDefaultUseProgThread = false;
    static constexpr bool kDefaultUseListenThread = false;
    static constexpr bool kDefaultCaptureTelemetry = false;
    static constexpr uint16_t kDefaultListenPort = default_comm_port;
    static constexpr auto kDefaultSyncMode = nixl_thread_sync_t::NIXL_THREAD_SYNC_DEFAULT;
    static constexpr uint64_t kDefaultPthrDelayUs = 0;
    static constexpr uint64_t kDefaultLthrDelayUs = 100'000;
    static constexpr chrono_period_us_t kDefaultEtcdWatchTimeout = std::chrono::seconds(5);

    // NOLINTBEGIN(misc-non-private-member-variables-in-classes): callers set them
    bool useProgThread{kDefaultUseProgThread};
    bool useListenThread{kDefaultUseListenThread};
    uint16_t listenPort{kDefaultListenPort};
    nixl_thread_sync_t syncMode{kDefaultSyncMode};
    bool captureTelemetry{kDefaultCaptureTelemetry};
    uint64_t pthrDelay{kDefaultPthrDelayUs};
    uint64_t lthrDelay{kDefaultLthrDelayUs};
    chrono_period_us_t etcdWatchTimeout{kDefaultEtcdWatchTimeout};
    // NOLINTEND(misc-non-private-member-variables-in-classes)

    nixlAgentConfig() = default;

    explicit nixlAgentConfig(bool progress, bool listen = kDefaultUseListenThread,
                             uint16_t port = kDefaultListenPort,
                             nixl_thread_sync_t sync = kDefaultSyncMode, unsigned /*workers*/ = 1,
                             uint64_t progress_delay_us = kDefaultPthrDelayUs,
                             uint64_t listen_delay_us = kDefaultLthrDelayUs,
                             bool telemetry = kDefaultCaptureTelemetry,
                             chrono_period_us_t etcd_wait = kDefaultEtcdWatchTimeout) noexcept
        : useProgThread{progress}, useListenThread{listen}, listenPort{port}, syncMode{sync},
          captureTelemetry{telemetry}, pthrDelay{progress_delay_us}, lthrDelay{listen_delay_us},
          etcdWatchTimeout{etcd_wait}
    {
    }
};

#endif
