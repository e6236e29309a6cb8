/* Versions between agents of one process, so that the sanitisers see owners, readers and relays at
 * work together. tests/python has the behaviour at large. */
#include "base/error.h"
#include "support/check.h"
#include "support/payload.h"
#include "versions/audience.h"
#include "versions/desk.h"

enum {
    ROWS = 300, /* two batches */
    COLUMNS = 1024,
    ELEMENTS = ROWS * COLUMNS,
    STRIDE = 53, /* between two elements that a step changes */
    READERS = 3,
    PULLS = 6
};

static const char *routes;

struct side {
    tow_agent *agent;
    tow_tensors *set, *source;
    uint32_t *values;
    pthread_t thread;
    atomic_bool stops;
    struct tow_fault fault; /* of its thread */
};

static void open_side(struct side *side, const char *name, const struct side *owner)
{
    *side = (struct side){.values = calloc(ELEMENTS, sizeof(uint32_t))};
    assert_ok(tow_agent_create(name, (tow_setting[]){{"routes", routes}, {0}}, &side->agent));
    tow_tensor tensor = {
        "w", "uint32", 4, .data = side->values, .rank = 2, .shape = (uint64_t[]){ROWS, COLUMNS}};
    assert_ok(tow_tensors_create(side->agent, &tensor, 1, NULL, &side->set));
    if (!owner)
        return;
    tow_bytes blob;
    assert_ok(tow_tensors_share(owner->set, 0, &blob));
    assert_ok(tow_tensors_attach(side->agent, blob.data, blob.size, &side->source));
    tow_bytes_free(&blob);
}

static void close_side(struct side *side)
{
    assert_ok(tow_tensors_destroy(side->source));
    assert_ok(tow_tensors_destroy(side->set));
    assert_ok(tow_agent_destroy(side->agent));
    free(side->values);
}

/* Publishes until it is stopped, or its set is closed. */
static void *train(void *arg)
{
    struct side *owner = arg;
    for (uint32_t version = 1; !owner->stops && owner->fault.status == TOW_OK; version++) {
        for (size_t i = 0; i < ELEMENTS; i += STRIDE)
            owner->values[i] = version;
        tow_fault_keep(&owner->fault, tow_tensors_publish(owner->set, NULL, NULL));
    }
    return NULL;
}

static tow_status plan(struct side *reader, tow_deltas deltas, tow_transfer **transfer)
{
    tow_transfer_options options = {sizeof(options), .deltas = deltas};
    return tow_transfer_create(TOW_READ, reader->set, &reader->source, 1, &options, transfer);
}

static tow_status pull(struct side *reader, tow_deltas deltas, uint64_t *version)
{
    tow_transfer *transfer = NULL;
    tow_update_info info = {sizeof(info)};
    tow_status status =
        tow_tensors_wait_version(&reader->source, 1, *version, PATIENCE_MS, version);
    if (status == TOW_OK && (status = plan(reader, deltas, &transfer)) == TOW_OK &&
        (status = tow_transfer_post(transfer)) == TOW_PENDING)
        status = tow_transfer_wait(transfer, NULL, PATIENCE_MS);
    if (status == TOW_OK)
        status = tow_transfer_update(transfer, &info);
    tow_transfer_release(transfer);
    for (size_t i = 0; status == TOW_OK && i < ELEMENTS; i++) {
        if (info.version < *version || reader->values[i] != (i % STRIDE ? 0 : info.version))
            return tow_fail(TOW_ERR_MISMATCH, "element %zu is not of version %lu", i, info.version);
    }
    *version = info.version;
    return status;
}

static void *follow(void *arg)
{
    struct side *reader = arg;
    uint64_t version = 0;
    for (int i = 0; i < PULLS && reader->fault.status == TOW_OK; i++) {
        reader->values[(size_t)i * 37501] += i % 3 == 2; /* under the readers that it serves */
        tow_fault_keep(&reader->fault,
                       pull(reader, i % 4 == 3 ? TOW_DELTAS_AUTO : TOW_DELTAS_ALWAYS, &version));
    }
    return NULL;
}

static void readers_get_whole_versions_from_an_owner_that_never_rests(void **state)
{
    struct side owner, readers[READERS];
    open_side(&owner, "owner", NULL);
    for (size_t i = 0; i < READERS; i++) {
        open_side(&readers[i], "reader", &owner);
        assert_int_equal(pthread_create(&readers[i].thread, NULL, follow, &readers[i]), 0);
    }
    assert_int_equal(pthread_create(&owner.thread, NULL, train, &owner), 0);
    for (size_t i = 0; i < READERS; i++) {
        pthread_join(readers[i].thread, NULL);
        assert_ok(tow_fault_raise(&readers[i].fault));
        close_side(&readers[i]);
    }
    owner.stops = true;
    pthread_join(owner.thread, NULL);
    assert_ok(tow_fault_raise(&owner.fault));
    close_side(&owner);
}

static void anything_may_be_closed_in_the_middle_of_a_pull(void **state)
{
    for (int round = 0; round < 10; round++) {
        struct side owner, reader;
        tow_transfer *transfers[2]; /* the second waits for the first */
        uint64_t version = 0;
        open_side(&owner, "owner", NULL);
        open_side(&reader, "reader", &owner);
        assert_int_equal(pthread_create(&owner.thread, NULL, train, &owner), 0);
        assert_ok(tow_tensors_wait_version(&reader.source, 1, 0, PATIENCE_MS, &version));
        for (size_t i = 0; i < 2; i++) {
            assert_ok(
                plan(&reader, round / 5 ? TOW_DELTAS_ALWAYS : TOW_DELTAS_AUTO, &transfers[i]));
            assert_true(tow_transfer_post(transfers[i]) >= 0);
        }
        tow_transfer_wait(transfers[0], NULL, (int)random_below(6));
        assert_ok(round % 5 == 0   ? tow_transfer_cancel(transfers[round / 5])
                  : round % 5 == 1 ? tow_tensors_close(reader.set)
                  : round % 5 == 2 ? tow_agent_close(reader.agent)
                  : round % 5 == 3 ? tow_tensors_close(owner.set)
                                   : tow_agent_close(owner.agent));
        for (size_t i = 0; i < 2; i++) {
            assert_int_not_equal(tow_transfer_wait(transfers[i], NULL, PATIENCE_MS), TOW_PENDING);
            tow_transfer_release(transfers[i]);
        }
        close_side(&reader);
        owner.stops = round % 5 < 3;
        assert_ok(round % 5 == 4 ? TOW_OK : tow_tensors_close(owner.set));
        pthread_join(owner.thread, NULL);
        assert_true(owner.fault.status == TOW_ERR_CLOSED || owner.stops);
        close_side(&owner);
    }
}

static void a_full_audience_gives_up_only_the_seats_of_idle_readers(void **state)
{
    struct tow_audience audience = {calloc(TOW_READERS_MAX, sizeof(*audience.seats)),
                                    TOW_READERS_MAX, TOW_READERS_MAX};
    for (uint64_t i = 0, now = tow_now(); i < TOW_READERS_MAX; i++)
        audience.seats[i] = (struct tow_reader_seat){i, now + PATIENCE_MS * TOW_MS, true};
    assert_null(tow_audience_seat(&audience, TOW_READERS_MAX));
    assert_ptr_equal(tow_audience_seat(&audience, 5), &audience.seats[5]);
    audience.seats[5].is_pulling = false;
    audience.seats[9].heard_at = tow_now() - TOW_SEAT_NS;
    assert_int_equal(tow_audience_count(&audience, 0).pulling, TOW_READERS_MAX - 2);
    assert_ptr_equal(tow_audience_seat(&audience, TOW_READERS_MAX), &audience.seats[9]);
    assert_ptr_equal(tow_audience_seat(&audience, TOW_READERS_MAX + 1), &audience.seats[5]);
    tow_audience_destroy(&audience);
}

static void a_desk_says_when_a_reply_has_been_overwritten(void **state)
{
    static char reply[TOW_REPLY_BYTES];
    struct side side;
    struct tow_desk desk = {0};
    open_side(&side, "owner", NULL);
    assert_ok(tow_desk_open(&desk, side.agent, 0, &(tow_bytes){reply, 1}));
    const struct tow_slip *slips = (const void *)desk.memory;
    struct tow_slip first = tow_desk_store(&desk, reply, 100);
    for (size_t stored = 0; stored < desk.ring_bytes; stored += sizeof(reply)) {
        tow_desk_refer(&desk, &(struct tow_ask){7}, first);
        assert_int_equal(slips[7].size, 100);
        tow_desk_store(&desk, reply, sizeof(reply));
    }
    tow_desk_refer(&desk, &(struct tow_ask){7}, first);
    assert_int_equal(slips[7].size, 0);
    assert_ok(tow_desk_close(&desk));
    close_side(&side);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest on_each_route[] = {
        cmocka_unit_test(readers_get_whole_versions_from_an_owner_that_never_rests),
        cmocka_unit_test(anything_may_be_closed_in_the_middle_of_a_pull),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(a_full_audience_gives_up_only_the_seats_of_idle_readers),
        cmocka_unit_test(a_desk_says_when_a_reply_has_been_overwritten),
    };
    payload_is_unordered = true; /* a hash, and not a lock, guards what readers read */
    routes = "map,ring";
    int failed = cmocka_run_group_tests_name(routes, on_each_route, NULL, NULL);
    routes = "tcp";
    failed += cmocka_run_group_tests_name(routes, on_each_route, NULL, NULL);
    return failed + cmocka_run_group_tests(once, NULL, NULL) != 0;
}
