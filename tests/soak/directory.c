#include "soak/directory.h"

#include "support/member.h"

static struct board *board;
static int me;
static tow_agent *agent;
static tow_discovery *discovery;
static uint64_t own_life; /* at one address in all the processes, which are forks of one */

static struct contact {
    char name[4];
    tow_request *request;
    uint64_t landed;
    uint64_t life; /* that the request is known to reach, or 0 */
    bool running, posted_in_calm, works_in_calm;
} contacts[AGENTS];

void directory_open(struct board *shared, int index, uint64_t life)
{
    board = shared;
    me = index;
    own_life = life;
    for (int i = 0; i < AGENTS; i++)
        memcpy(contacts[i].name, (char[]){'d', (char)('0' + i)}, 2);
    /* Its timeout is the usual one, which no freeze or partition outlasts. */
    assert_ok(tow_agent_create(contacts[me].name, SETTINGS({"threads", "1"}), &agent));
    assert_ok(tow_register(agent, &own_life, sizeof(own_life), 0));
    assert_ok(tow_register(agent, contacts, sizeof(contacts),
                           TOW_REGISTER_NO_PEER_READ | TOW_REGISTER_NO_PEER_WRITE));
    assert_ok(tow_discovery_create(agent, SETTINGS({"etcd_lease", "2 s"}, {"etcd_wait", "1 h"}),
                                   &discovery));
    assert_ok(tow_discovery_publish(discovery, NULL, NULL));
    for (int i = 0; i < AGENTS; i++) {
        if (i != me)
            assert_ok(tow_discovery_lookup(discovery, contacts[i].name, NULL));
    }
}

static void make_request(struct contact *contact)
{
    tow_list *here = list_of((uintptr_t)&contact->landed, sizeof(own_life), 0, 1);
    tow_list *there = list_of((uintptr_t)&own_life, sizeof(own_life), 0, 1);
    tow_request_create(agent, TOW_READ, here, contact->name, there, 0, &contact->request);
    tow_list_destroy(here);
    tow_list_destroy(there);
}

static void judge(int peer, tow_status status)
{
    struct contact *contact = &contacts[peer];
    if (status == TOW_OK) {
        agent_require(!contact->life || contact->landed == contact->life,
                      "one request has reached two lives", me, peer);
        contact->life = contact->landed;
        contact->works_in_calm |=
            contact->posted_in_calm && contact->life == board->agents[peer].alive;
        board->reads_without_etcd += board->etcd_is_out;
    } else if (status == TOW_ERR_NOT_FOUND) {
        agent_require(!contact->life || contact->life != board->agents[peer].alive || board->over,
                      "a live peer was dropped", me, peer);
        tow_request_release(contact->request);
        contact->request = NULL;
        contact->life = 0;
    }
}

void directory_step(int peer)
{
    struct contact *contact = &contacts[peer];
    if (peer != me && !contact->request)
        make_request(contact);
    agent_require(peer == me || contact->works_in_calm || !board->overdue,
                  "it is not found again through etcd", me, peer);
    if (!contact->request)
        return;
    if (!contact->running)
        contact->posted_in_calm = board->calm;
    tow_status status =
        (contact->running ? tow_request_status : tow_request_post)(contact->request);
    contact->running = status == TOW_PENDING;
    judge(peer, status);
}

bool directory_has_recovered(void)
{
    bool all = true;
    for (int i = 0; i < AGENTS; i++)
        all &= i == me || contacts[i].works_in_calm;
    return all;
}

void directory_close(void)
{
    for (int i = 0; i < AGENTS; i++)
        tow_request_release(contacts[i].request);
    tow_discovery_destroy(discovery);
    assert_ok(tow_agent_destroy(agent));
}
