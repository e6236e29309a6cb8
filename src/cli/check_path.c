/* The path to a second host: both ends of `tow check HOST` and `tow check --serve`. */
#include "cli/check.h"

#include "base/error.h"
#include "base/parse.h"
#include "cli/check/environment.h"
#include "cli/check/survey.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>
#include <unistd.h>

#define SITE_MAGIC UINT64_C(0x316b63656863776f)
#define PATH_POOL (128 * TOW_MIB)

enum {
    CHECK_PORT = 7472,
    SESSION_S = 30
};

/* What each end tells the other first, from which the causes of a poor path are named. */
struct site {
    uint64_t magic;
    char boot[40];          /* the kernel's boot id, which the containers of one host share */
    uint64_t network, user; /* the inode of its network namespace, and its user id */
    uint64_t has_key, key_print, has_rdma, has_gpu;
    char bind[128], advertise[128];
};

/* So a `tow bench --serve` reads a whole order, finds it wrong and hangs up. */
_Static_assert(sizeof(struct site) >= sizeof(struct order), "a site is as long as an order");

static struct site here, there;
static const char *given_host, *given_token;

static void copy_variable(char *to, size_t size, const char *variable)
{
    const char *text = environment_get(variable);
    tow_text_copy(to, size, text ? text : "");
}

static tow_status exchange_sites(int fd)
{
    struct stat network = {0};
    tow_memory_info kind;
    stat("/proc/self/ns/net", &network);
    here = (struct site){
        SITE_MAGIC,      "", network.st_ino, geteuid(), survey->has_key, survey->key_print,
        survey->has_rdma};
    environment_read_line("/proc/sys/kernel/random/boot_id", here.boot, sizeof(here.boot));
    for (size_t i = 0; tow_memory_kind(i, &kind) == TOW_OK; i++)
        here.has_gpu |= kind.type == TOW_MEM_CUDA && kind.usable;
    copy_variable(here.bind, sizeof(here.bind), "TOW_BIND");
    copy_variable(here.advertise, sizeof(here.advertise), "TOW_ADVERTISE");
    if (control_send(fd, &here, sizeof(here)) != TOW_OK ||
        control_receive(fd, &there, sizeof(there)) != TOW_OK || there.magic != SITE_MAGIC)
        return tow_fail(TOW_ERR_BAD_DATA, "the other end is not a `tow check` of this release");
    there.bind[sizeof(there.bind) - 1] = there.advertise[sizeof(there.advertise) - 1] = '\0';
    return TOW_OK;
}

static bool is_same_host(void)
{
    return *here.boot && memcmp(here.boot, there.boot, sizeof(here.boot)) == 0;
}

/* Reports on the two ends' keys, unless neither has one. False if they differ. */
static bool compare_keys(void)
{
    static const struct advice advice = {
        "the two cannot connect by tcp, or read each other's metadata from a listener or etcd",
        "copy one key file to both hosts, and name it in TOW_KEY_FILE on both"};
    const char *fault = here.has_key && !there.has_key   ? "only this host has a cluster key"
                        : !here.has_key && there.has_key ? "only the other host has a cluster key"
                        : here.key_print != there.key_print
                            ? "the two hosts have different cluster keys"
                            : NULL;
    if (fault)
        probe_say((struct finding){VERDICT_FAIL, "key", "peer", advice}, "%s", fault);
    else if (here.has_key)
        probe_say((struct finding){VERDICT_OK, "key", "peer"}, "both have the same cluster key");
    return !fault;
}

/* Adds what is known of the other end to this thread's last error, and gives the advice. */
static struct advice diagnose_failure(tow_status status, bool keys_match)
{
    struct advice advice = {"no transfer from this host reaches the other",
                            "remove the cause that is named; `tow check` on the other host shows "
                            "why a route is off there"};
    if (!keys_match) {
        advice.cure = "give both hosts the same cluster key";
    } else if (status == TOW_ERR_TIMEOUT || status == TOW_ERR_PEER_LOST) {
        bool advertises = *there.advertise;
        advice.cure = advertises ? "set the other host's TOW_ADVERTISE to an address and port that "
                                   "lead from here to its TOW_BIND, or unset it"
                                 : "let this host reach the port of the other's agent, which is "
                                   "any free one unless TOW_BIND names one; and check TOW_BIND and "
                                   "UCX_NET_DEVICES on both";
        tow_set_error("%s. The other host answers at %s, but its agent has %s=%s", tow_last_error(),
                      given_host, advertises ? "TOW_ADVERTISE" : "TOW_BIND",
                      advertises    ? there.advertise
                      : *there.bind ? there.bind
                                    : "all");
    }
    return advice;
}

/* Why a transfer that works is slower than the two ends allow, or NULL if it is not. */
static const char *diagnose_route(const char *route, struct advice *advice)
{
    *advice = (struct advice){"transfers are slower than they could be, and take more CPU time",
                              "remove the reasons that are given for the faster routes"};
    if (!is_same_host())
        return here.has_rdma && there.has_rdma && strcmp(route, "tcp") == 0
                   ? "both hosts have an active RDMA port"
                   : NULL;
    if (tow_word_in(route, "map cuda_ipc"))
        return NULL;
    if (here.network != there.network && tow_word_in(route, "tcp " RDMA_ROUTES)) {
        advice->cure = "give both one network namespace, or mount one directory in both and name "
                       "it in TOW_SOCKET_DIR";
        return "both are on one host, in separate network namespaces";
    }
    if (here.user != there.user) {
        advice->cure = "run both as the same user";
        return "both are on one host, but run as different users";
    }
    return "both are on one host";
}

/* Lists the routes for this kind of memory that rank before the one that the request took. */
static size_t list_passed_over(tow_request *request, bool gpu, tow_route_info *routes)
{
    const char *unfit = gpu ? "self map cma" : "self cuda_ipc nvlink";
    size_t count = 0;
    for (size_t i = 0;
         i < SURVEY_ROUTES && tow_request_explain(request, i, &routes[count]) == TOW_OK &&
         *routes[count].reason;
         i++)
        count += !tow_word_in(routes[count].name, unfit);
    return count;
}

/* Whether each link has been measured or has failed. One that has never worked may be connecting.
 */
static bool are_links_settled(tow_request *request)
{
    tow_link_info link;
    for (size_t i = 0; tow_request_link(request, i, &link) == TOW_OK; i++) {
        if (link.state == TOW_LINK_DOWN ? !link.failures : link.state == TOW_LINK_UP && !link.rate)
            return false;
    }
    return true;
}

/* A link that has never worked has only its silence for a reason. This adds what the kernel says of
 * the NIC at this end, with which the link's name starts. */
static const char *state_of_own_nic(const tow_link_info *link)
{
    char name[sizeof(link->name)];
    struct ifaddrs *all = NULL;
    const char *state = "";
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(link->name, " "), link->name);
    if (link->failures || getifaddrs(&all) != 0)
        return state;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (strcmp(one->ifa_name, name) == 0)
            state = one->ifa_flags & IFF_RUNNING ? "; the NIC here has its carrier"
                                                 : "; the NIC here has no carrier";
    }
    freeifaddrs(all);
    return state;
}

static void say_links(tow_request *request)
{
    static const struct advice advice = {
        "it carries nothing, so transfers lack its speed and have one link less to fail over to",
        "check both NICs, their cables, the routes and firewalls between them; if the two are not "
        "meant to reach each other, name the data NICs in TOW_BIND or UCX_NET_DEVICES"};
    tow_link_info link;
    for (size_t i = 0; tow_request_link(request, i, &link) == TOW_OK; i++) {
        struct finding finding = {VERDICT_OK, "link", link.name, advice, link.route, .link = &link};
        if (link.state == TOW_LINK_DOWN || link.failures)
            finding.verdict = VERDICT_WARN;
        if (link.state == TOW_LINK_DOWN)
            probe_say(finding, "down on %s: %s%s", link.route, link.reason,
                      state_of_own_nic(&link));
        else if (link.failures)
            probe_say(finding, "up on %s, after %lu failures", link.route, link.failures);
        else
            probe_say(finding, "%s on %s", link.state == TOW_LINK_UP ? "up" : "spare", link.route);
    }
}

/* Tries the route that agents choose by themselves. False if no bytes have crossed. */
static bool try_path(struct initiator *initiator, bool keys_match)
{
    tow_route_info passed_over[SURVEY_ROUTES];
    struct trial trial = {{VERDICT_FAIL, "path", initiator->gpu ? "gpu" : "host"}};
    struct finding *finding = &trial.finding;
    tow_status status = trial_run(&trial, initiator, "auto");
    /* Links connect while there are requests, and those of RDMA can take seconds. */
    bool is_rdma = status == TOW_OK && tow_word_in(finding->route, RDMA_ROUTES);
    uint64_t end = tow_deadline(initiator->gpu ? 0 : is_rdma ? 5000 : 2000);
    while (status == TOW_OK && tow_now() < end && !are_links_settled(initiator->last))
        status = trial_round(&trial, initiator);
    if (status == TOW_OK) {
        const char *flaw = diagnose_route(finding->route, &finding->advice);
        finding->verdict = flaw ? VERDICT_WARN : VERDICT_OK;
        finding->passed_over = passed_over;
        finding->passed_over_count = list_passed_over(initiator->last, initiator->gpu, passed_over);
        probe_say(*finding, "takes %s%s%s; every byte is right", finding->route,
                  flaw ? ", though " : "", flaw ? flaw : "");
    } else {
        finding->advice = diagnose_failure(status, keys_match);
        trial_say(&trial, status);
    }
    if (initiator->last && !initiator->gpu)
        say_links(initiator->last);
    return status == TOW_OK;
}

static void be_client(const struct probe *probe)
{
    static const struct advice no_server = {
        "the path is not tested",
        "run `tow check --serve` on the other host, give the token that it printed last, and let "
        "this host reach its port"};
    struct initiator initiator = {-1, PATH_POOL};
    tow_status status = control_connect("check", given_host, CHECK_PORT, &initiator.fd);
    if (status == TOW_OK)
        status = control_token_give(initiator.fd, given_token);
    if (status == TOW_OK) {
        probe_step((struct step){"server", NULL, true, 15}); /* both start their GPU's driver */
        status = exchange_sites(initiator.fd);
    }
    if (status != TOW_OK) {
        probe_say((struct finding){VERDICT_FAIL, "server", NULL, no_server}, "%s",
                  tow_last_error());
        return;
    }
    environment_yield_ports();
    environment_limit_timeout(here.has_rdma ? 8 : 4); /* ucx gives way to tcp within the timeout */
    probe_intercept("the link ");                     /* each link gets a finding of its own */
    probe_step((struct step){"path", "host", true, 18});
    initiator.shares = is_same_host(); /* so that the fastest route, map, can be expected */
    if (try_path(&initiator, compare_keys()) && here.has_gpu && there.has_gpu) {
        probe_step((struct step){"path", "gpu", true, 15});
        initiator.gpu = true;
        try_path(&initiator, true);
    }
    trials_end(&initiator);
}

void check_path(const char *host, const char *token)
{
    given_host = host;
    given_token = token;
    probe_run((struct probe){{"server", NULL, true, 8}, be_client});
}

static void be_server(const struct probe *probe)
{
    environment_limit_timeout(8);
    if (exchange_sites(probe->fd) == TOW_OK)
        control_serve(probe->fd);
    else
        fprintf(stderr, "tow check: %s\n", tow_last_error());
}

static void serve_client(int fd)
{
    probes_allow(2 * SESSION_S);
    probe_run((struct probe){{"client", NULL, false, SESSION_S}, be_server, NULL, fd});
}

tow_status check_serve(const char *where)
{
    return control_admit_clients("check", where, CHECK_PORT, serve_client);
}
