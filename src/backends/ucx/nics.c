#include "backends/ucx/nics.h"

#include "backends/ucx/packed.h"
#include "base/log.h"
#include "engines/rma/stages.h"
#include "net/lockable.h"
#include "net/rdma.h"
#include "net/ucx_syntax.h"

struct nic {
    struct tow_rma_nic base;

    /* An agent's only NIC has none of these. Its links use the main context's initiator. */
    struct tow_ucx_context context;
    struct tow_rma_worker target;
    struct tow_ucx_homes homes; /* of `target` */
    struct tow_rma_initiator own_initiator;
};

static struct nic *nic_at(const struct tow_rma_nics *nics, unsigned index)
{
    return TOW_CONTAINER(nics->at[index], struct nic, base);
}

/* The devices that the main context has taken. */
struct devices {
    const struct tow_ucx *ucx;
    const struct ifaddrs *interfaces;
    unsigned transports; /* by which links would go */
    char names[TOW_RMA_NICS_MAX][TOW_RMA_NAME_SIZE];
    unsigned count;
};

static void add_name(struct devices *devices, const char *name)
{
    if (devices->count < TOW_RMA_NICS_MAX && strlen(name) < TOW_RMA_NAME_SIZE)
        tow_text_copy(devices->names[devices->count++], TOW_RMA_NAME_SIZE, name);
}

static bool add_port(const struct tow_rdma_port *port, void *arg)
{
    struct devices *devices = arg;
    const char *allowed = devices->ucx->context.exposure.given_devices;
    if (port->is_active && tow_ucx_list_allows(allowed, port->name) &&
        tow_rdma_check_access(port) == TOW_OK)
        add_name(devices, port->name);
    return false;
}

static void list_devices(struct devices *devices)
{
    const struct tow_ucx_homes *homes = &devices->ucx->homes;
    bool has_rdma = devices->ucx->context.transports & TOW_UCX_RDMA;
    devices->transports = has_rdma ? TOW_UCX_RDMA : TOW_UCX_TCP;
    if (has_rdma)
        tow_rdma_find(add_port, devices, &(struct tow_rdma_port){0});
    for (size_t i = 0; !has_rdma && i < homes->count; i++) {
        const struct ifaddrs *one = tow_ucx_interface_with(devices->interfaces, homes->at[i].ip);
        if (one && (homes->at[i].transports & TOW_UCX_TCP))
            add_name(devices, one->ifa_name);
    }
}

/* Fails with the reason if links would be unsafe, or could make things worse. */
static tow_status check_fitness(const struct tow_ucx_context *whole)
{
    if (!whole->base.core->can_force)
        return tow_fail(TOW_ERR_UNSUPPORTED, "in the error mode none, UCX cannot cut off a link");
    if (whole->nics && whole->takes_cuda && tow_ucp.minor_version < 21)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "UCX before 1.21 does not tell which NICs are nearest to a GPU");
    /* Links lock each region a second time, which could use up the room for later regions. */
    return whole->nics && tow_lockable_bytes() != UINT64_MAX ? tow_fail_lockable() : TOW_OK;
}

/* Finds the first device in a worker's address that has any of the transports. */
static bool find_device(struct tow_reader address, unsigned transports,
                        struct tow_ucx_device *device)
{
    for (struct tow_ucx_devices all = tow_ucx_devices_of(address);
         tow_ucx_devices_next(&all, device);) {
        if (device->transports & transports)
            return true;
    }
    return false;
}

/* Finds the main worker's device that is at the same place in the network as a NIC's worker. */
static bool find_in_main(const struct tow_ucx *ucx, struct tow_reader address, unsigned transports,
                         struct tow_ucx_device *found)
{
    struct tow_ucx_device sought;
    if (!find_device(address, transports, &sought))
        return false;
    for (struct tow_ucx_devices all =
             tow_ucx_devices_of(tow_rma_worker_address(&ucx->rma.target.worker));
         tow_ucx_devices_next(&all, found);) {
        if ((found->transports & transports) && found->location.size == sought.location.size &&
            memcmp(found->location.data, sought.location.data, sought.location.size) == 0)
            return true;
    }
    return false;
}

/* Asks UCX's copy of the routing table about an address that differs from the interface's own in
 * one bit. */
static bool has_route(const struct ifaddrs *interface, unsigned bit)
{
    union tow_ip ip = {0};
    bool is_v4 = interface->ifa_addr->sa_family == AF_INET;
    memcpy(&ip, interface->ifa_addr, is_v4 ? sizeof(ip.v4) : sizeof(ip.v6));
    uint8_t *bytes = is_v4 ? (uint8_t *)&ip.v4.sin_addr : ip.v6.sin6_addr.s6_addr;
    bytes[bit / 8] ^= 0x80 >> bit % 8;
    return !tow_ucp.route_exists ||
           tow_ucp.route_exists((int)if_nametoindex(interface->ifa_name), &ip.any, NULL);
}

/* Over TCP a link keeps to one subnet, since UCX 1.22 crashes if a peer connects to an interface
 * that is not the best route back to it. */
static struct tow_rma_place place_of(const struct devices *devices,
                                     const struct tow_ucx_homes *homes)
{
    struct tow_rma_place place = {.is_rdma = devices->transports == TOW_UCX_RDMA};
    const struct tow_ucx_home *home = homes->at, *end = home + homes->count;
    while (home < end && !(home->transports & devices->transports))
        home++;
    const struct ifaddrs *interface =
        home < end ? tow_ucx_interface_with(devices->interfaces, home->ip) : NULL;
    if (!interface)
        return place;
    tow_rma_place_at(&place, interface->ifa_addr, interface->ifa_netmask);
    place.reach = place.subnet;
    while (place.is_rdma && place.reach && has_route(interface, place.reach - 1u))
        place.reach--;
    return place;
}

static tow_status open_workers(struct nic *nic, const struct devices *devices)
{
    tow_status status = tow_ucx_context_open(&nic->context);
    if (status == TOW_OK)
        status = tow_rma_target_open_worker(&nic->target, &nic->context.base);
    if (status != TOW_OK)
        return status;
    struct tow_reader address = tow_rma_worker_address(&nic->target);
    struct tow_ucx_device device;
    if (!find_in_main(devices->ucx, address, devices->transports, &device) || device.domain >= 64)
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX does not use it for transfers");
    nic->context.domain = nic->base.card.domain = device.domain;
    tow_rma_initiator_init(nic->base.initiator = &nic->own_initiator, &nic->context.base);
    return tow_ucx_homes_find(&nic->homes, address);
}

static struct nic *create_nic(const char *name)
{
    struct nic *nic = calloc(1, sizeof(*nic));
    if (nic) {
        tow_text_copy(nic->base.card.name, sizeof(nic->base.card.name), name);
        nic->base.device = nic->base.card.name;
    }
    return nic;
}

static tow_status add_nic(struct tow_rma *rma, const struct devices *devices, const char *name)
{
    struct tow_rma_core *core = &rma->core;
    struct nic *nic = create_nic(name);
    if (!nic)
        return tow_fail_memory();
    tow_rma_context_init(&nic->context.base, core, core->context_count);
    nic->context.base.device = nic->base.device;
    tow_status status = open_workers(nic, devices);
    if (status != TOW_OK) {
        if (nic->target.handle)
            tow_rma_worker_close(&nic->target);
        tow_ucx_context_close(&nic->context);
        free(nic);
        return status;
    }
    nic->base.card.place = place_of(devices, &nic->homes);
    rma->nics.at[rma->nics.count++] = &nic->base;
    core->contexts[core->context_count++] = &nic->context.base;
    tow_rma_target_add(&rma->target, &nic->target);
    return TOW_OK;
}

static void add_only_nic(struct tow_rma_nics *nics, const struct devices *devices,
                         struct tow_rma_initiator *initiator)
{
    struct nic *nic = create_nic(devices->names[0]);
    if (!nic)
        return;

    nic->base.card.place = place_of(devices, &devices->ucx->homes);
    nic->base.initiator = initiator;
    nics->at[nics->count++] = &nic->base;
}

static void warn_of_unfitness(const struct tow_ucx_context *whole)
{
    static atomic_bool warned;
    tow_log(!whole->nics || atomic_exchange(&warned, true) ? TOW_LOG_INFO : TOW_LOG_WARN,
            "route ucx leaves the choice of NICs to UCX, and will not stripe or fail over: %s",
            tow_last_error());
}

void tow_ucx_nics_open(struct tow_ucx *ucx)
{
    const struct tow_ucx_context *whole = &ucx->context;
    struct ifaddrs *interfaces;
    bool may_have_nics = whole->nics || ucx->homes.count;
    if (ucx->rma.core.services->settings->links == 1 || !may_have_nics)
        return;
    if (tow_interfaces_list(&interfaces) != TOW_OK) {
        warn_of_unfitness(whole);
        return;
    }
    struct devices devices = {ucx, interfaces};
    list_devices(&devices);
    bool is_fit = check_fitness(whole) == TOW_OK;
    if (!is_fit && devices.count > 1)
        warn_of_unfitness(whole);
    if (is_fit && devices.count == 1)
        add_only_nic(&ucx->rma.nics, &devices, ucx->initiators);
    for (unsigned i = 0; is_fit && devices.count > 1 && i < devices.count; i++) {
        if (add_nic(&ucx->rma, &devices, devices.names[i]) != TOW_OK)
            tow_log(TOW_LOG_WARN, "route ucx will have no link on %s: %s", devices.names[i],
                    tow_last_error());
    }
    freeifaddrs(interfaces);
}

static bool have_contexts(const struct tow_rma_nics *nics)
{
    return nics->count && nic_at(nics, 0)->context.base.number;
}

void tow_ucx_nics_put_lineup(const struct tow_rma_nics *nics, struct tow_writer *out)
{
    if (!have_contexts(nics))
        return;
    size_t start = out->size;
    for (unsigned i = 0; i < nics->count; i++) {
        const struct nic *nic = nic_at(nics, i);
        size_t entry = tow_rma_lineup_begin_entry(out, &nic->base.card);
        tow_ucx_homes_put_address(&nic->homes, tow_rma_worker_address(&nic->target), out);
        tow_rma_lineup_end_entry(out, entry);
    }
    tow_rma_lineup_end(out, start);
}

bool tow_ucx_nics_are_in(const struct tow_ucx *ucx, const struct tow_rma_lineup *lineup)
{
    bool any = false;
    for (unsigned i = 0; i < lineup->count; i++)
        any |= find_in_main(ucx, lineup->addresses[i],
                            lineup->cards[i].place.is_rdma ? TOW_UCX_RDMA : TOW_UCX_TCP,
                            &(struct tow_ucx_device){0});
    return any;
}

void tow_ucx_nics_close_initiators(struct tow_rma_nics *nics)
{
    for (unsigned i = 0; have_contexts(nics) && i < nics->count; i++)
        tow_rma_initiator_close(nics->at[i]->initiator);
}

void tow_ucx_nics_close(struct tow_rma_nics *nics)
{
    for (unsigned i = 0; have_contexts(nics) && i < nics->count; i++) {
        tow_rma_stages_close(&nic_at(nics, i)->context.base);
        tow_ucx_context_close(&nic_at(nics, i)->context);
    }
}

void tow_ucx_nics_free(struct tow_rma_nics *nics)
{
    for (unsigned i = 0; i < nics->count; i++)
        free(nic_at(nics, i));
}
