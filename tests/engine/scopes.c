/* Scopes: what the target lets a holder of one reach, whatever that peer's library does. */
#include "agent/agent.h"
#include "engines/wire/lane.h"
#include "requests/request.h"
#include "support/pair.h"
#include "support/payload.h"

enum {
    ROW = 96,
    PITCH = 256,
    ROWS = 4096,
    SIZE = ROWS * PITCH,
    OWNERS_BYTE = 0x55
};

/* The owner's memory has four parts of SIZE bytes, in this order. */
enum part {
    DENSE,     /* area 0 of the scope */
    PATTERNED, /* area 1, which has the first ROW bytes of each PITCH */
    OTHER,     /* the one area of another scope */
    ORDINARY,  /* a region */
    PARTS
};

struct scene {
    tow_agent *owner, *reader;
    char *memory, *landing;
    tow_scope *scopes[2], *local, *loaded;
    atomic_bool answer;
};

static char *at(const struct scene *scene, enum part part)
{
    return scene->memory + (size_t)part * SIZE;
}

static tow_area area_of(const void *start, size_t length)
{
    return (tow_area){TOW_MEM_HOST, {(uintptr_t)start, length}};
}

static tow_scope *scope_of(tow_agent *agent, const void *start)
{
    tow_scope *scope;
    assert_ok(tow_scope_create(agent, (tow_area[]){area_of(start, SIZE)}, 1, NULL, NULL, &scope));
    return scope;
}

static tow_scope *load(struct scene *scene, tow_scope *scope, unsigned flags)
{
    tow_bytes blob;
    tow_scope *loaded;
    assert_ok(tow_scope_export(scope, flags, &blob));
    assert_null(memmem(blob.data, blob.size, scene->owner->services.identity.secret, 8));
    assert_ok(tow_scope_load(scene->reader, blob.data, blob.size, &loaded));
    tow_bytes_free(&blob);
    return loaded;
}

static void load_metadata(struct scene *scene)
{
    tow_bytes blob;
    assert_ok(tow_metadata_export(scene->owner, &blob));
    assert_ok(tow_peer_load(scene->reader, blob.data, blob.size, NULL));
    tow_bytes_free(&blob);
}

static bool answer(void *arg, const void *question, size_t size)
{
    return ((struct scene *)arg)->answer && size == 4 && memcmp(question, "why?", 4) == 0;
}

static int set_up(void **state)
{
    struct scene *scene = *state = calloc(1, sizeof(*scene));
    const tow_setting settings[] = {{"routes", pair_routes}, {NULL}};
    assert_ok(tow_agent_create("owner", settings, &scene->owner));
    assert_ok(tow_agent_create("reader", settings, &scene->reader));
    scene->memory = memset(malloc((size_t)PARTS * SIZE), OWNERS_BYTE, (size_t)PARTS * SIZE);
    scene->landing = calloc(1, SIZE);
    tow_area areas[] = {area_of(at(scene, DENSE), SIZE), area_of(at(scene, PATTERNED), ROW)};
    areas[1].repeats = &(tow_repeat){PITCH, ROWS};
    areas[1].repeat_count = 1;
    tow_scope_options options = {sizeof(options), .answerer = answer, .arg = scene};
    assert_ok(tow_register(scene->owner, at(scene, ORDINARY), SIZE, 0));
    assert_ok(tow_scope_create(scene->owner, areas, 2, &options, NULL, &scene->scopes[0]));
    scene->scopes[1] = scope_of(scene->owner, at(scene, OTHER));
    scene->local = scope_of(scene->reader, scene->landing);
    scene->loaded = load(scene, scene->scopes[0], 0);
    return 0;
}

/* The agents go first, as the handles may outlive them. */
static int tear_down(void **state)
{
    struct scene *scene = *state;
    assert_ok(tow_agent_destroy(scene->reader));
    assert_ok(tow_agent_destroy(scene->owner));
    tow_scope *scopes[] = {scene->scopes[0], scene->scopes[1], scene->local, scene->loaded};
    for (size_t i = 0; i < TOW_COUNT(scopes); i++)
        assert_ok(tow_scope_destroy(scopes[i]));
    free(scene->memory);
    free(scene->landing);
    free(scene);
    return 0;
}

/* The local blocks lie side by side. */
static tow_status make(struct scene *scene, tow_direction direction, tow_scope *scope,
                       tow_rows rows, tow_request **request)
{
    tow_prepared *here, *there;
    tow_rows local = {0, rows.count, 0, rows.length, rows.length};
    assert_ok(tow_scope_prepare(scene->local, TOW_MEM_HOST, &local, 1, &here));
    assert_ok(tow_scope_prepare(scope, TOW_MEM_HOST, &rows, 1, &there));
    tow_status status =
        tow_request_select(direction, here, NULL, there, NULL, rows.count, 0, request);
    tow_prepared_release(here);
    tow_prepared_release(there);
    return status;
}

static tow_request *request_for(struct scene *scene, tow_direction direction, tow_scope *scope,
                                tow_rows rows)
{
    tow_request *request;
    assert_ok(make(scene, direction, scope, rows, &request));
    return request;
}

static tow_status run_once(tow_request *request)
{
    struct tow_fault fault = tow_fault_of(run(request));
    tow_request_release(request);
    return tow_fault_raise(&fault);
}

static void assert_nothing_has_moved(const struct scene *scene)
{
    assert_true(all_bytes_are(scene->memory, (size_t)PARTS * SIZE, OWNERS_BYTE));
    assert_true(all_bytes_are(scene->landing, SIZE, 0));
}

static const tow_rows few = {0, 2, 0, ROW, PITCH}, many = {0, ROWS, 0, ROW, PITCH};

static void rows_move_both_ways_and_leave_the_gaps_alone(void **state)
{
    struct scene *scene = *state;
    tow_scope *writable = load(scene, scene->scopes[0], TOW_SCOPE_WRITABLE);
    for (uint32_t area = DENSE; area <= PATTERNED; area++) {
        tow_rows rows = {area, ROWS, 0, ROW, PITCH};
        random_fill(scene->landing, SIZE);
        assert_ok(run_once(request_for(scene, TOW_WRITE, writable, rows)));
        memset(scene->landing, 0, SIZE);
        assert_ok(run_once(request_for(scene, TOW_READ, scene->loaded, rows)));
        for (size_t row = 0; row < ROWS; row++) {
            const char *there = at(scene, area) + row * PITCH;
            assert_false(all_bytes_are(there, ROW, OWNERS_BYTE));
            assert_memory_equal(scene->landing + row * ROW, there, ROW);
            assert_true(all_bytes_are(there + ROW, PITCH - ROW, OWNERS_BYTE));
        }
    }
    assert_ok(tow_scope_destroy(writable));
}

static void the_gaps_of_an_area_are_refused(void **state)
{
    struct scene *scene = *state;
    tow_scope *writable = load(scene, scene->scopes[0], TOW_SCOPE_WRITABLE);
    const tow_rows wrong[] = {{PATTERNED, 1, 0, ROW + 1},
                              {PATTERNED, 1, PITCH - 1, 2},
                              {PATTERNED, 1, 0, PITCH + ROW},
                              {PATTERNED, 200, 0, ROW, PITCH + 1},
                              {PATTERNED, ROWS - 1, ROW, 1, PITCH}};
    for (size_t i = 0; i < 2 * TOW_COUNT(wrong); i++) {
        assert_fails(run_once(request_for(scene, i % 2, writable, wrong[i / 2])), TOW_ERR_DENIED,
                     "the peer's block at");
        assert_nothing_has_moved(scene);
    }
    assert_ok(tow_scope_destroy(writable));
}

static void blocks_that_touch_can_be_read_as_one(void **state)
{
    struct scene *scene = *state;
    tow_area areas[] = {area_of(at(scene, OTHER), 64), area_of(at(scene, OTHER), 64)};
    areas[0].repeats = (tow_repeat[]){{64, 4}, {512, 2}};
    areas[1].repeats = (tow_repeat[]){{128, 2}, {192, 2}};
    areas[0].repeat_count = areas[1].repeat_count = 2;
    tow_scope *scope;
    assert_ok(tow_scope_create(scene->owner, areas, 2, NULL, NULL, &scope));
    tow_scope *loaded = load(scene, scope, 0);
    for (uint32_t more = 0; more < 2; more++) {
        const tow_rows rows[] = {{0, 4 + more, 0, 64, 64}, {1, 2 + more, 128, 64, 64}};
        for (size_t i = 0; i < TOW_COUNT(rows); i++)
            assert_int_equal(run_once(request_for(scene, TOW_READ, loaded, rows[i])),
                             more ? TOW_ERR_DENIED : TOW_OK);
    }
    assert_ok(tow_scope_destroy(loaded));
    assert_ok(tow_scope_destroy(scope));
}

/* The first thousands of rows are the area's, and so have gone out before the refusal. */
static void a_refusal_late_in_a_frame_fails_it_and_the_connection_goes_on(void **state)
{
    struct scene *scene = *state;
    for (size_t row = 0; row < ROWS; row++)
        memset(at(scene, PATTERNED) + row * PITCH + ROW, 0x66, PITCH - ROW);
    tow_rows rows[] = {{PATTERNED, 3000, 0, 8, PITCH}, {PATTERNED, 3000, ROW, 8, PITCH}};
    tow_prepared *here, *there;
    tow_request *request;
    assert_ok(
        tow_scope_prepare(scene->local, TOW_MEM_HOST, &(tow_rows){0, 6000, 0, 8, 8}, 1, &here));
    assert_ok(tow_scope_prepare(scene->loaded, TOW_MEM_HOST, rows, 2, &there));
    assert_ok(tow_request_select(TOW_READ, here, NULL, there, NULL, 6000, 0, &request));
    assert_fails(run_once(request), TOW_ERR_DENIED, "not readable");
    assert_null(memchr(scene->landing, 0x66, SIZE));
    assert_ok(run_once(request_for(scene, TOW_READ, scene->loaded, few)));
    tow_prepared_release(here);
    tow_prepared_release(there);
}

static void a_read_only_blob_cannot_write_whatever_its_library_does(void **state)
{
    struct scene *scene = *state;
    tow_request *request;
    assert_fails(make(scene, TOW_WRITE, scene->loaded, few, &request), TOW_ERR_DENIED,
                 "only to be read");
    for (int i = 0; i < 2; i++) {
        request = request_for(scene, TOW_READ, scene->loaded, i ? many : few);
        request->job.op.direction = TOW_WRITE;
        assert_fails(run_once(request), TOW_ERR_DENIED, "read-only");
    }
    assert_nothing_has_moved(scene);
}

/* Points a request at another part, with the serial that the owner has for that and this key. */
static tow_status trespass(struct scene *scene, tow_rows rows, enum part part,
                           const struct tow_scope_key *key)
{
    static const uint64_t serials[] = {
        [DENSE] = 2 | TOW_SCOPED_SERIAL, [OTHER] = 4 | TOW_SCOPED_SERIAL, [ORDINARY] = 1};
    tow_request *request = request_for(scene, TOW_READ, scene->loaded, rows);
    struct tow_region *region = request->plan.remote.regions[0];
    uint64_t serial = region->serial;
    assert_int_equal(serial, serials[DENSE]);
    region->serial = serials[part];
    request->remote->binding.runs->at->address = (uintptr_t)at(scene, part);
    request->plan.key = key;
    tow_status status = run_once(request);
    region->serial = serial;
    return status;
}

static struct tow_scope_key key_of(struct scene *scene, tow_scope *scope)
{
    tow_request *request = request_for(scene, TOW_READ, scope, few);
    struct tow_scope_key key = *request->plan.key;
    tow_request_release(request);
    return key;
}

static void a_blob_reaches_no_other_memory_whatever_its_library_does(void **state)
{
    struct scene *scene = *state;
    struct tow_scope_key ours = key_of(scene, scene->loaded), whole = ours, other = ours,
                         none = {0};
    whole.number = 0;
    other.number++;
    const struct tow_scope_key *keys[] = {&ours, &whole, &other, &none, NULL};
    for (size_t i = 0; i < 2 * TOW_COUNT(keys); i++) {
        tow_status refusal = keys[i / 2] == &ours ? TOW_ERR_NOT_REGISTERED : TOW_ERR_DENIED;
        for (enum part part = OTHER; part <= ORDINARY; part++)
            assert_int_equal(trespass(scene, i % 2 ? many : few, part, keys[i / 2]), refusal);
    }
    tow_request *request = request_for(scene, TOW_READ, scene->loaded, many);
    request->remote->binding.runs->at->stride = 2 * (uint64_t)PITCH;
    assert_int_equal(run_once(request), TOW_ERR_NOT_REGISTERED);
    assert_true(all_bytes_are(scene->landing + SIZE / 2, SIZE / 2, 0));
    memset(scene->landing, 0, SIZE);

    /* The same forgeries work with the keys that they lack, so it is the target that refuses. */
    tow_scope *second = load(scene, scene->scopes[1], 0);
    other = key_of(scene, second);
    assert_ok(tow_whole_key_make(scene->owner->services.identity.secret, &whole));
    assert_ok(trespass(scene, few, OTHER, &other));
    assert_ok(trespass(scene, few, ORDINARY, &whole));
    assert_int_equal(trespass(scene, few, OTHER, &whole), TOW_ERR_NOT_REGISTERED);
    assert_ok(tow_scope_destroy(second));
}

static tow_status read_ordinarily(struct scene *scene, enum part part)
{
    tow_list *here = list_of((uintptr_t)scene->landing, ROW, ROW, 300);
    tow_list *there = list_of((uintptr_t)at(scene, part), ROW, PITCH, 300);
    tow_request *request;
    tow_status status = tow_request_create(scene->reader, TOW_READ, here, "owner", there,
                                           TOW_REQUEST_UNREGISTERED, &request);
    tow_list_destroy(here);
    tow_list_destroy(there);
    return status == TOW_OK ? run_once(request) : status;
}

static void metadata_and_blobs_load_in_either_order_and_keep_to_their_own(void **state)
{
    struct scene *scene = *state;
    assert_ok(run_once(request_for(scene, TOW_READ, scene->loaded, few)));
    assert_int_equal(read_ordinarily(scene, ORDINARY), TOW_ERR_NOT_REGISTERED);
    for (int order = 0; order < 2; order++) {
        load_metadata(scene);
        if (order) {
            assert_ok(tow_scope_destroy(scene->loaded));
            scene->loaded = load(scene, scene->scopes[0], 0);
        }
        memset(scene->landing, 0, SIZE);
        assert_ok(read_ordinarily(scene, ORDINARY));
        assert_true(all_bytes_are(scene->landing, (size_t)300 * ROW, OWNERS_BYTE));
        assert_ok(run_once(request_for(scene, TOW_READ, scene->loaded, many)));
        assert_int_equal(read_ordinarily(scene, DENSE), TOW_ERR_NOT_REGISTERED);
        assert_int_not_equal(trespass(scene, few, DENSE, NULL), TOW_OK);
        assert_ok(tow_agent_destroy(scene->reader));
        assert_ok(tow_scope_destroy(scene->local));
        const tow_setting settings[] = {{"routes", pair_routes}, {NULL}};
        assert_ok(tow_agent_create("reader", settings, &scene->reader));
        scene->local = scope_of(scene->reader, scene->landing);
    }
}

static void nothing_stands_in_for_a_closed_scope(void **state)
{
    struct scene *scene = *state;
    assert_ok(tow_register(scene->owner, scene->memory, (size_t)PARTS * SIZE, 0));
    tow_scope *again = scope_of(scene->owner, at(scene, DENSE)), *loaded = load(scene, again, 0);
    load_metadata(scene);
    assert_ok(tow_scope_close(scene->scopes[0]));
    assert_ok(tow_scope_close(scene->scopes[0]));
    assert_int_equal(run_once(request_for(scene, TOW_READ, scene->loaded, many)),
                     TOW_ERR_NOT_REGISTERED);
    assert_nothing_has_moved(scene);
    assert_fails(tow_scope_export(scene->scopes[0], 0, &(tow_bytes){0}), TOW_ERR_NOT_REGISTERED,
                 "closed");
    assert_ok(run_once(request_for(scene, TOW_READ, loaded, many)));
    assert_ok(tow_scope_destroy(loaded));
    assert_ok(tow_scope_destroy(again));
}

/* The rows all lie in one place, so that the request is as good as endless. */
static void closing_stops_a_write_in_mid_frame(void **state)
{
    struct scene *scene = *state;
    tow_scope *writable = load(scene, scene->scopes[0], TOW_SCOPE_WRITABLE);
    tow_prepared *here, *there;
    tow_request *request;
    tow_rows rows = {0, 1u << 30, 0, 512, 0};
    assert_ok(tow_scope_prepare(scene->local, TOW_MEM_HOST, &rows, 1, &here));
    assert_ok(tow_scope_prepare(writable, TOW_MEM_HOST, &rows, 1, &there));
    assert_ok(tow_request_select(TOW_WRITE, here, NULL, there, NULL, rows.count, 0, &request));
    assert_pending(tow_request_post(request));
    for (tow_progress progress = {sizeof(progress)}; progress.moved_bytes < 4 * MIB;) {
        assert_pending(tow_request_wait(request, 1));
        assert_ok(tow_request_progress(request, &progress));
    }
    assert_ok(tow_scope_close(scene->scopes[0]));
    memset(scene->memory, OWNERS_BYTE, SIZE);
    assert_int_equal(tow_request_wait(request, PATIENCE_MS), TOW_ERR_NOT_REGISTERED);
    assert_nothing_has_moved(scene);
    tow_request_release(request);
    tow_prepared_release(here);
    tow_prepared_release(there);
    assert_ok(tow_scope_destroy(writable));
}

static void note_end(void *ends, tow_status status)
{
    ((atomic_int *)ends)[status != TOW_OK]++;
}

static bool has_ended_thrice(void *arg)
{
    atomic_int *ends = arg;
    return ends[0] == 1 && ends[1] == 2;
}

static void a_question_gets_the_owners_answer_and_is_no_notification(void **state)
{
    struct scene *scene = *state;
    atomic_int ends[2] = {0, 0};
    tow_request *request = request_for(scene, TOW_READ, scene->loaded, few);
    assert_ok(tow_request_set_question(request, "why?", 4));
    assert_ok(tow_request_on_end(request, note_end, ends));
    assert_fails(run(request), TOW_ERR_MISMATCH, "answer is no");
    scene->answer = true;
    assert_ok(run(request));
    assert_ok(tow_scope_close(scene->scopes[0]));
    assert_int_equal(run(request), TOW_ERR_NOT_REGISTERED);
    wait_until(has_ended_thrice, ends);
    assert_pending(tow_notification_take(scene->owner, 0, &(tow_notification *){NULL}));
    tow_request_release(request);
}

static size_t bytes_sent;

static ssize_t count_bytes(struct tow_stream *stream, const struct iovec *iov, size_t count)
{
    size_t before = bytes_sent;
    for (size_t i = 0; i < count; i++)
        bytes_sent += iov[i].iov_len;
    return (ssize_t)(bytes_sent - before);
}

static void keep_open(struct tow_stream *stream, struct tow_task *task)
{
}

static void a_frame_is_no_larger_for_more_rows(void **state)
{
    static const struct tow_stream_kind kind = {
        .burst = MIB, .close = keep_open, .send = count_bytes};
    struct scene *scene = *state;
    for (uint32_t rows = 2; rows <= SIZE / 4; rows *= 2) {
        tow_request *request =
            request_for(scene, TOW_READ, scene->loaded, (tow_rows){0, rows, 0, 2, 4});
        struct tow_op *op = &request->job.op;
        struct tow_stream stream = {&kind, -1};
        struct tow_lane *lane;
        op->plan = &request->plan;
        struct tow_slice slice = tow_op_cut(op, &op->cursor, TOW_SLICE_BYTES, tow_lane_reach(op));
        assert_false(tow_op_goes_on(op, op->cursor));
        assert_ok(tow_lane_create(&stream, &lane));
        bytes_sent = 0;
        tow_lane_start(lane, op, &slice, 0);
        assert_int_equal(tow_lane_send(lane), 88);
        tow_lane_destroy(lane, NULL);
        tow_request_release(request);
    }
}

static void bad_areas_rows_and_blobs_are_named(void **state)
{
    struct scene *scene = *state;
    tow_scope *scope;
    size_t culprit = 0;
    tow_area areas[] = {area_of(scene->memory, 8), area_of(scene->memory, 8)};
    areas[1].repeats = &(tow_repeat){7, 2};
    areas[1].repeat_count = 1;
    assert_fails(tow_scope_create(scene->owner, areas, 2, NULL, &culprit, &scope), TOW_ERR_INVALID,
                 "overlap");
    assert_int_equal(culprit, 1);
    areas[1].repeats = &(tow_repeat){UINT64_MAX / 2, 4};
    assert_fails(tow_scope_create(scene->owner, areas, 2, NULL, NULL, &scope), TOW_ERR_INVALID,
                 "overflows");

    tow_prepared *prepared;
    const tow_rows wrong[] = {{2, 1, 0, 1},    {0, 0, 0, 1},       {0, 1, 0, 0},
                              {0, 1, SIZE, 1}, {0, 2, 0, 1, SIZE}, {0, 3, 0, 1, UINT64_C(1) << 63}};
    for (size_t i = 0; i < TOW_COUNT(wrong); i++)
        assert_fails(tow_scope_prepare(scene->loaded, TOW_MEM_HOST, &wrong[i], 1, &prepared),
                     TOW_ERR_INVALID, "rows at index 0");
    assert_fails(tow_scope_prepare(scene->loaded, TOW_MEM_CUDA, &few, 1, &prepared),
                 TOW_ERR_INVALID, "cuda");

    tow_bytes blob;
    assert_ok(tow_scope_export(scene->scopes[0], 0, &blob));
    for (size_t i = 0; i < blob.size; i++) {
        assert_int_equal(tow_scope_load(scene->reader, blob.data, i, &scope), TOW_ERR_BAD_DATA);
        ((uint8_t *)blob.data)[i] ^= 4;
        assert_int_equal(tow_scope_load(scene->reader, blob.data, blob.size, &scope),
                         TOW_ERR_BAD_DATA);
        ((uint8_t *)blob.data)[i] ^= 4;
    }
    tow_bytes_free(&blob);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        CASE(rows_move_both_ways_and_leave_the_gaps_alone),
        CASE(the_gaps_of_an_area_are_refused),
        CASE(blocks_that_touch_can_be_read_as_one),
        CASE(a_refusal_late_in_a_frame_fails_it_and_the_connection_goes_on),
        CASE(a_read_only_blob_cannot_write_whatever_its_library_does),
        CASE(a_blob_reaches_no_other_memory_whatever_its_library_does),
        CASE(metadata_and_blobs_load_in_either_order_and_keep_to_their_own),
        CASE(nothing_stands_in_for_a_closed_scope),
        CASE(closing_stops_a_write_in_mid_frame),
        CASE(a_question_gets_the_owners_answer_and_is_no_notification),
        CASE(a_frame_is_no_larger_for_more_rows),
        CASE(bad_areas_rows_and_blobs_are_named),
    };
    payload_is_unordered = true; /* both ends are in this process */
    int failed = 0;
    for (int i = 0; i < 2; i++) {
        pair_routes = i ? "tcp" : "ring";
        failed += cmocka_run_group_tests_name(pair_routes, tests, NULL, NULL);
    }
    return failed != 0;
}
