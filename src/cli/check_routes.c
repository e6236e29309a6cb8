/* The routes to memory on this host. Each is tried alone, so that no other stands in for it. */
#include "cli/check.h"

#include "base/error.h"
#include "base/parse.h"
#include "cli/check/environment.h"
#include "cli/check/survey.h"
#include "net/rdma.h"

#include <unistd.h>

#define SEE_KERNEL "see the findings on syscall, ptrace and descriptors"

/* The library's warning about GPU memory that no NIC has taken. */
#define STAGING "will stage the GPU region"

enum {
    TIMEOUT_S = 3,
    SLOW_TIMEOUT_S = 6, /* a first RDMA connection and the GPU's driver can take seconds */
    LIMIT_S = 10
};

static const struct route {
    const char *name;
    bool for_host, for_gpu;
    struct advice advice;
} routes[] = {
    {"self", true, true, {"an agent cannot copy within itself", "remove the cause that is named"}},
    {"map",
     true,
     false,
     {"shared memory on this host is copied twice or by the kernel, rather than once", SEE_KERNEL}},
    {"cuda_ipc",
     false,
     true,
     {"GPU memory on this host is staged through host memory, rather than copied once",
      "let the processes use the same GPU driver, and GPUs that have peer access to each other"}},
    {"ring",
     true,
     true,
     {"on this host, memory that no one-sided route reaches takes tcp", SEE_KERNEL}},
    {"cma",
     true,
     false,
     {"private memory on this host is copied twice, by ring, and needs its owner's CPU",
      SEE_KERNEL}},
    {"fabric",
     true,
     true,
     {"transfers between hosts take ucx or tcp, rather than libfabric on EFA",
      "see the cause that is named, and the findings on rdma and memlock; FI_LOG_LEVEL=info shows "
      "libfabric's own view"}},
    {"ucx",
     true,
     true,
     {"transfers between hosts take tcp rather than RDMA, and NIXL agents are out of reach",
      "see the cause that is named, and the findings on rdma and memlock; UCX_LOG_LEVEL=debug "
      "shows UCX's own view"}},
    {"tcp",
     true,
     true,
     {"other hosts are out of reach, except by RDMA",
      "check TOW_BIND, and that no firewall keeps this host from its own addresses"}},
};

static const struct route *route_named(const char *name)
{
    const struct route *route = routes;
    while (strcmp(route->name, name) != 0)
        route++;
    return route;
}

static bool is_demanded(const char *route)
{
    return environment_names_route(route) ||
           (strcmp(route, "tcp") == 0 && environment_get("TOW_BIND"));
}

static bool is_permitted(const char *route)
{
    return strcmp(route, "self") == 0 || environment_permits_route(route);
}

static void prepare_environment(void)
{
    environment_yield_ports();
    environment_keep_ucx_transports(survey->has_rdma);
}

static void be_target(int fd)
{
    prepare_environment();
    environment_limit_timeout(SLOW_TIMEOUT_S);
    control_serve(fd);
}

static tow_status try_route(struct initiator *initiator, const struct step *step)
{
    struct trial trial = {{verdict_of_fault(step->is_demanded), step->check, step->subject,
                           route_named(step->subject)->advice}};
    tow_status status = trial_run(&trial, initiator, step->subject);
    trial_say(&trial, status);
    return status;
}

static void try_host_route(const struct probe *probe)
{
    struct initiator initiator = {probe->fd, CHECK_POOL};
    prepare_environment();
    environment_limit_timeout(tow_word_in(probe->step.subject, RDMA_ROUTES) ? SLOW_TIMEOUT_S
                                                                            : TIMEOUT_S);
    try_route(&initiator, &probe->step);
    trials_end(&initiator);
}

static void say_route_is_off(const struct route *route)
{
    struct finding finding = {VERDICT_WARN, route->for_host ? "route" : "gpu", route->name,
                              route->advice};
    if (!is_permitted(route->name)) {
        finding.verdict = VERDICT_OFF;
        finding.advice.cure = "add it to TOW_ROUTES, if that is not meant";
    } else if (strcmp(route->name, "ucx") == 0 && !survey->has_rdma) {
        finding.verdict = VERDICT_OFF;
        finding.advice.cure = "see the finding on rdma; without RDMA, only NIXL agents need it";
    } else if (strcmp(route->name, "fabric") == 0 && !tow_rdma_has_efa()) {
        finding.verdict = VERDICT_OFF;
        finding.advice.cure = "nothing; only hosts with AWS's EFA need it";
    }
    probe_say(finding, "%s", survey_route(route->name)->reason);
}

/* The target has the settings' own ports and addresses, as the deployment's agent would. */
static void try_advertised(const struct probe *probe)
{
    static const struct advice advice = {
        "unless only this host is kept from those addresses, as behind some NATs, no peer reaches "
        "this agent by tcp",
        "make TOW_ADVERTISE lead to the address and port of TOW_BIND; `tow check --serve` here "
        "lets another host try it"};
    char addresses[256];
    struct initiator initiator = {probe->fd, CHECK_POOL};
    struct trial trial = {{VERDICT_WARN, "advertise", addresses, advice}};
    tow_text_copy(addresses, sizeof(addresses), environment_get("TOW_ADVERTISE"));
    environment_yield_ports();
    environment_limit_timeout(TIMEOUT_S);
    trial_say(&trial, trial_run(&trial, &initiator, "tcp"));
    trials_end(&initiator);
}

void check_host_routes(void)
{
    for (const struct route *route = routes; route < routes + TOW_COUNT(routes); route++) {
        if (!route->for_host)
            continue;
        if (survey_route(route->name)->usable)
            probe_run((struct probe){{"route", route->name, is_demanded(route->name), LIMIT_S},
                                     try_host_route,
                                     be_target});
        else
            say_route_is_off(route);
    }
    if (environment_get("TOW_ADVERTISE") && survey_route("tcp")->usable)
        probe_run(
            (struct probe){{"advertise", NULL, false, LIMIT_S}, try_advertised, control_serve});
}

static bool is_gpu_demanded(void)
{
    return environment_get("TOW_CUDA_LIB") || environment_names_route("cuda_ipc") ||
           environment_names_route("nvlink") || environment_names_route("cufile");
}

static bool start_gpu(void)
{
    static const struct advice advice = {
        "GPU memory cannot be registered, and the routes cuda_ipc, nvlink and cufile are off",
        "if the host has a GPU, install its driver, pass it into the container (Docker: --gpus "
        "all), and check CUDA_VISIBLE_DEVICES and TOW_CUDA_LIB"};
    tow_memory_info kind = {0};
    for (size_t i = 0; kind.type != TOW_MEM_CUDA && tow_memory_kind(i, &kind) == TOW_OK; i++) {
    }
    survey->has_gpu = kind.usable;
    enum verdict verdict = kind.usable                           ? VERDICT_OK
                           : is_gpu_demanded()                   ? VERDICT_FAIL
                           : access("/dev/nvidiactl", F_OK) == 0 ? VERDICT_WARN
                                                                 : VERDICT_OFF;
    probe_say((struct finding){verdict, "gpu", NULL, advice}, "%s", kind.detail);
    return kind.usable;
}

/* `over_rdma` is the outcome of the trial of GPU memory on the first route with RDMA, and `staging`
 * its warning. */
static void say_gpudirect(tow_status over_rdma, const char *staging)
{
    struct finding finding = {
        VERDICT_WARN,
        "gpudirect",
        NULL,
        {"GPU memory is staged through host memory on its way to other hosts",
         "use NVIDIA's open kernel modules, which offer dma-buf, or load the module "
         "nvidia-peermem; and use a UCX with CUDA support, such as that of Towline's wheel, or on "
         "EFA the libfabric of AWS's installer"}};
    if (!survey->has_rdma || over_rdma != TOW_OK) {
        finding.verdict = survey->has_rdma ? VERDICT_SKIP : VERDICT_OFF;
        finding.advice.cure = "see the findings on rdma and the routes fabric and ucx";
        probe_say(finding, "%s",
                  survey->has_rdma ? "no route with RDMA has moved GPU memory"
                                   : "it needs an active RDMA port");
    } else if (*staging) {
        probe_say(finding, "%s", staging);
    } else {
        probe_say((struct finding){VERDICT_OK, "gpudirect"}, "a NIC has taken the memory of GPU 0");
    }
}

/* The driver is slow to start, so one pair of processes tries all the routes. */
static void try_gpu_routes(const struct probe *probe)
{
    static const struct advice untried = {
        "unknown; without it, virtual GPU memory takes ucx or tcp within an NVLink domain",
        "see tow_request_explain() in the deployment, whose allocator makes such memory"};
    struct initiator initiator = {probe->fd, CHECK_POOL, .gpu = true};
    tow_status over_rdma = TOW_ERR_NO_ROUTE;
    bool has_tried_rdma = false;
    char staging[TOW_MESSAGE_SIZE] = "";
    prepare_environment();
    environment_limit_timeout(SLOW_TIMEOUT_S);
    if (!start_gpu())
        return;
    probe_intercept(STAGING);
    for (const struct route *route = routes; route < routes + TOW_COUNT(routes); route++) {
        struct step step = {"gpu", route->name, is_demanded(route->name), LIMIT_S};
        if (!route->for_gpu || !survey_route(route->name)->usable) {
            if (!route->for_host)
                say_route_is_off(route);
            continue;
        }
        probe_step(step);
        tow_status status = try_route(&initiator, &step);
        if (tow_word_in(route->name, RDMA_ROUTES) && !has_tried_rdma) {
            has_tried_rdma = true;
            over_rdma = status;
            tow_text_copy(staging, sizeof(staging), probe_intercepted());
        }
    }
    if (survey_route("nvlink")->usable)
        probe_say((struct finding){VERDICT_SKIP, "gpu", "nvlink", untried},
                  "it takes virtual memory with fabric handles, which tow check does not make");
    say_gpudirect(over_rdma, staging);
    trials_end(&initiator);
}

void check_gpu_routes(void)
{
    probe_run((struct probe){{"gpu", NULL, is_gpu_demanded(), 15}, try_gpu_routes, be_target});
}
