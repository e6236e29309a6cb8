#include "cli/check/servers.h"

#include "base/error.h"
#include "base/os.h"
#include "base/parse.h"
#include "cli/check/environment.h"
#include "towline/discovery.h"

#define ETCD "NIXL_ETCD_ENDPOINTS"
#define TCPSTORE "NIXL_TCPSTORE_ENDPOINT"
#define PATIENCE "3 s"

enum {
    ENDPOINTS_MAX = 32,
    ENDPOINT_SIZE = 320
};

struct client {
    tow_agent *agent;
    tow_discovery *discovery;
};

/* An agent with a name that no deployment has. With `endpoint`, it keeps to that member of etcd. */
static tow_status client_open(struct client *client, const char *endpoint)
{
    const tow_setting of_agent[] = {{"routes", "self"}, {"threads", "1"}, {NULL, NULL}};
    const tow_setting of_discovery[] = {{"discovery_timeout", PATIENCE},
                                        {"etcd_wait", PATIENCE},
                                        {"tcpstore_timeout", PATIENCE},
                                        {"tcpstore_op_timeout", PATIENCE},
                                        {endpoint ? "etcd_endpoints" : NULL, endpoint},
                                        {NULL, NULL}};
    char name[32];
    uint64_t number = 0;
    *client = (struct client){0};
    tow_status status = tow_random(&number, sizeof(number));
    snprintf(name, sizeof(name), "tow-check-%016lx", number);
    if (status == TOW_OK)
        status = tow_agent_create(name, of_agent, &client->agent);
    return status == TOW_OK ? tow_discovery_create(client->agent, of_discovery, &client->discovery)
                            : status;
}

static void client_close(struct client *client)
{
    tow_discovery_destroy(client->discovery);
    tow_agent_destroy(client->agent);
}

/* Waits for the work that a call with this outcome has queued. */
static tow_status await(const struct client *client, tow_status queued)
{
    return queued == TOW_OK ? tow_discovery_flush(client->discovery, TOW_FOREVER) : queued;
}

/* One agent publishes its metadata, and another looks that up. Closing removes the keys. A client
 * that has failed stays open, since closing it would wait for the store again. */
static tow_status exchange_metadata(void)
{
    static struct client publisher, seeker;
    tow_status status = client_open(&publisher, NULL);
    if (status == TOW_OK)
        status = await(&publisher, tow_discovery_publish(publisher.discovery, NULL, NULL));
    if (status != TOW_OK)
        return status;
    const char *name = tow_agent_name(publisher.agent);
    if ((status = client_open(&seeker, NULL)) == TOW_OK)
        status = await(&seeker, tow_discovery_lookup(seeker.discovery, name, NULL));
    if (status == TOW_OK)
        status = tow_peer_check(seeker.agent, name, NULL);
    struct tow_fault fault = tow_fault_of(status);
    client_close(&seeker);
    client_close(&publisher);
    return tow_fault_raise(&fault);
}

/* Publishes through all of etcd's members at once, so that silent ones cost one wait together. */
static void check_members(const char *list)
{
    static const struct advice advice = {
        "an agent that tries this member first is held up, and fewer members are left to fail",
        "start the member, or take it out of " ETCD};
    static char names[ENDPOINTS_MAX][ENDPOINT_SIZE];
    static struct client clients[ENDPOINTS_MAX];
    static struct tow_fault faults[ENDPOINTS_MAX];
    size_t count = 0;
    while (count < ENDPOINTS_MAX && tow_parse_item(&list, names[count], ENDPOINT_SIZE) == TOW_OK)
        count++;
    for (size_t i = 0; count > 1 && i < count; i++) {
        tow_fault_keep(&faults[i], client_open(&clients[i], names[i]));
        if (faults[i].status == TOW_OK)
            tow_fault_keep(&faults[i], tow_discovery_publish(clients[i].discovery, NULL, NULL));
    }
    for (size_t i = 0; count > 1 && i < count; i++) {
        if (await(&clients[i], tow_fault_raise(&faults[i])) == TOW_OK) {
            probe_say((struct finding){VERDICT_OK, "etcd", names[i]}, "takes a key");
            client_close(&clients[i]);
        } else {
            probe_say((struct finding){VERDICT_WARN, "etcd", names[i], advice}, "%s",
                      tow_last_error());
        }
    }
}

static void run(const struct probe *probe)
{
    static const struct advice unset = {
        "nothing, unless agents are to find each other through etcd", "if they are, set " ETCD};
    const char *members = environment_get(ETCD);
    if (!members && !environment_get(TCPSTORE)) {
        probe_say((struct finding){VERDICT_OFF, "etcd", NULL, unset}, ETCD " is not set");
        return;
    }
    struct advice broken = {
        "agents cannot publish their metadata or look up their peers'",
        members ? "check " ETCD " and the TOW_ETCD_* certificates, user and password, and that "
                  "etcd 3.4 or later serves there"
                : "check " TCPSTORE ", and that the job has started its TCPStore there"};
    probe_intercept(""); /* the log only repeats the failures */
    if (exchange_metadata() != TOW_OK) {
        probe_say((struct finding){VERDICT_FAIL, probe->step.check, NULL, broken}, "%s",
                  tow_last_error());
        return;
    }
    probe_say((struct finding){VERDICT_OK, probe->step.check},
              "one agent has published its metadata, and another has loaded it");
    probe_step((struct step){"etcd", "members", false, 8});
    if (members)
        check_members(members);
}

struct probe store_probe(void)
{
    bool is_tcpstore = environment_get(TCPSTORE) && !environment_get(ETCD);
    return (struct probe){{is_tcpstore ? "tcpstore" : "etcd", NULL, true, 12}, run};
}
