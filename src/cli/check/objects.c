#include "cli/check/servers.h"

#include "base/error.h"
#include "base/os.h"
#include "cli/check/environment.h"
#include "towline/towline.h"

#define OBJECT_SIZE (4 * TOW_MIB)

static const struct advice broken = {
    "no object can be read or written",
    "check AWS_DEFAULT_BUCKET, AWS_ENDPOINT_URL, AWS_REGION and the credentials, and that this "
    "host reaches the endpoint"};

static const char *given_object;
static char written[OBJECT_SIZE], fetched[OBJECT_SIZE];

/* Moves the first `size` bytes of an object, from `written` or to `fetched`. */
static tow_status move(tow_agent *agent, tow_direction direction, const char *key, uint64_t size,
                       struct finding *finding)
{
    tow_list *here = NULL, *there = NULL;
    tow_request *request = NULL;
    uint64_t device = 0;
    tow_status status = tow_storage_open(agent, TOW_MEM_OBJECT, key, 0, &device);
    if (status == TOW_OK && (status = tow_list_create(TOW_MEM_HOST, &here)) == TOW_OK)
        status =
            tow_list_add(here, (uintptr_t)(direction == TOW_READ ? fetched : written), size, 0);
    if (status == TOW_OK && (status = tow_list_create(TOW_MEM_OBJECT, &there)) == TOW_OK)
        status = tow_list_add(there, 0, size, device);
    if (status == TOW_OK)
        status = tow_request_create(agent, direction, here, NULL, there, TOW_REQUEST_UNREGISTERED,
                                    &request);
    uint64_t start = tow_now();
    if (status == TOW_OK && (status = tow_request_post(request)) == TOW_PENDING)
        status = tow_request_wait(request, TOW_FOREVER);
    if (status == TOW_OK)
        finding->gbps[direction] = (double)size / (double)(tow_now() - start);
    struct tow_fault fault = tow_fault_of(status);
    tow_request_release(request);
    tow_list_destroy(here);
    tow_list_destroy(there);
    return tow_fault_raise(&fault);
}

/* A GET rather than a HEAD, whose answer would not tell a missing bucket from a missing key. */
static tow_status ask_for_nothing(tow_agent *agent)
{
    static const struct advice unclear = {
        "perhaps nothing: S3 also gives this answer about a missing key to those who may not list "
        "the bucket",
        "give --s3-object with the key of an object that exists, which settles it"};
    char key[32];
    uint64_t number = 0;
    tow_status status = tow_random(&number, sizeof(number));
    snprintf(key, sizeof(key), "tow-check-%016lx", number);
    if (status == TOW_OK)
        status = move(agent, TOW_READ, key, 1, &(struct finding){0});
    const char *why = tow_last_error();
    if (status == TOW_ERR_NOT_FOUND && !strstr(why, "(NoSuchKey)"))
        return tow_fail(TOW_ERR_BAD_DATA,
                        "the endpoint answers 404, but not as S3 does; it may be another server");
    if (status == TOW_ERR_NOT_FOUND)
        probe_say((struct finding){VERDICT_OK, "s3"},
                  "the bucket answers and accepts the credentials; --s3-object moves bytes too");
    else if (status == TOW_OK)
        return tow_fail(TOW_ERR_BAD_DATA, "the server has sent an object that cannot exist");
    else if (status == TOW_ERR_DENIED && strstr(why, "AccessDenied") &&
             !strstr(why, "no credentials"))
        probe_say((struct finding){VERDICT_WARN, "s3", NULL, unclear}, "%s", why);
    else
        return status;
    return TOW_OK;
}

static tow_status look_up(tow_agent *agent, const char *key, tow_stat *about)
{
    tow_list *list = NULL;
    tow_status status = tow_list_create(TOW_MEM_OBJECT, &list);
    if (status == TOW_OK)
        status = tow_list_add_described(list, &(tow_block){0}, key, strlen(key));
    if (status == TOW_OK)
        status = tow_storage_query(agent, list, about);
    tow_list_destroy(list);
    return status;
}

/* A query also calls an object missing if the credentials may neither read it nor list the bucket.
 * Such an object must not be overwritten. */
static tow_status confirm_missing(tow_agent *agent, const char *key)
{
    tow_status status = move(agent, TOW_READ, key, 1, &(struct finding){0});
    if (status == TOW_OK)
        return tow_fail(TOW_ERR_IO, "\"%s\" has appeared during the test", key);
    return status == TOW_ERR_NOT_FOUND ? TOW_OK : status;
}

static tow_status try_object(tow_agent *agent, const char *key)
{
    struct finding finding = {VERDICT_OK, "s3", .route = "s3"};
    tow_stat about = {0};
    tow_status status = look_up(agent, key, &about);
    uint64_t size = about.exists ? tow_min(about.size, OBJECT_SIZE) : OBJECT_SIZE;
    if (status == TOW_OK && !about.exists)
        status = confirm_missing(agent, key);
    if (status == TOW_OK && !about.exists && (status = tow_random(written, size)) == TOW_OK)
        status = move(agent, TOW_WRITE, key, size, &finding);
    if (status == TOW_OK && size)
        status = move(agent, TOW_READ, key, size, &finding);
    if (status != TOW_OK)
        return status;
    if (about.exists)
        probe_say(finding, "\"%s\" exists, so it was only read: %lu bytes", key, size);
    else if (memcmp(written, fetched, size) == 0)
        probe_say(finding, "\"%s\" was written and stays in the bucket; every byte is right", key);
    else
        return tow_fail(TOW_ERR_IO, "\"%s\" was written, and came back with wrong bytes", key);
    return TOW_OK;
}

static tow_status start_agent(const char *route, tow_agent **agent)
{
    environment_limit_timeout(4);
    tow_status status = tow_agent_create(
        "tow-check", (const tow_setting[]){{"routes", "none"}, {NULL, NULL}}, agent);
    if (status != TOW_OK)
        return status;
    return tow_storage_configure(*agent, route,
                                 (const tow_setting[]){{"retries", "2"}, {NULL, NULL}});
}

static void try_s3(const struct probe *probe)
{
    static const struct advice unset = {
        "nothing, unless objects are to be read or written",
        "if they are, set AWS_DEFAULT_BUCKET, and the endpoint and credentials that it needs"};
    if (!environment_get("AWS_DEFAULT_BUCKET") && !given_object && !environment_names_route("s3")) {
        probe_say((struct finding){VERDICT_OFF, "s3", NULL, unset},
                  "AWS_DEFAULT_BUCKET is not set");
        return;
    }
    tow_agent *agent = NULL;
    tow_status status = start_agent("s3", &agent);
    if (status == TOW_OK)
        status = given_object ? try_object(agent, given_object) : ask_for_nothing(agent);
    if (status != TOW_OK)
        probe_say((struct finding){VERDICT_FAIL, "s3", NULL, broken}, "%s", tow_last_error());
    probe_conclude();
    tow_agent_destroy(agent);
}

struct probe s3_probe(const char *object)
{
    given_object = object;
    return (struct probe){{"s3", NULL, true, 15}, try_s3};
}

static void try_azure(const struct probe *probe)
{
    static const struct advice unset = {"nothing, unless blobs are to be read or written",
                                        "if they are, set AZURE_STORAGE_CONTAINER_NAME, and the "
                                        "account's URL or connection string"};
    static const struct advice refused = {"no blob can be read or written",
                                          "check the AZURE_ variables and the identity's role, and "
                                          "that this host reaches the account"};
    if (!environment_get("AZURE_STORAGE_CONTAINER_NAME") && !environment_names_route("azure")) {
        probe_say((struct finding){VERDICT_OFF, "azure", NULL, unset},
                  "AZURE_STORAGE_CONTAINER_NAME is not set");
        return;
    }
    tow_agent *agent = NULL;
    tow_status status = start_agent("azure", &agent);
    if (status == TOW_OK)
        status = look_up(agent, "az:///tow-check", &(tow_stat){0});
    if (status == TOW_OK)
        probe_say((struct finding){VERDICT_OK, "azure"},
                  "the container answers and accepts the credentials");
    else
        probe_say((struct finding){VERDICT_FAIL, "azure", NULL, refused}, "%s", tow_last_error());
    probe_conclude();
    tow_agent_destroy(agent);
}

struct probe azure_probe(void)
{
    return (struct probe){{"azure", NULL, true, 15}, try_azure};
}
