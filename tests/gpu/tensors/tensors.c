/* usage: test_tensors host|gpu [PATTERN]
 * The C API of tensors, with all of them in that memory, and its threads. tests/python has the
 * tests of shapes and shardings. */
#include "support/gpu.h"
#include "support/payload.h"
#include "support/place.h"

#include <pthread.h>
#include <unistd.h>

enum {
    OWNERS = 3,
    ROWS = 384,
    COLUMNS = 1024,
    OUR_COLUMNS = 256,
    FIRST_COLUMN = 512,
    ELEMENTS = ROWS * COLUMNS,
    OUR_ELEMENTS = ROWS * OUR_COLUMNS
};

/* Each is a matrix of float32 at the owners, and takes another kind of leg to our column shard. */
enum kind {
    PLAIN,
    CAST,
    TRANSPOSED,
    DEEP, /* as a view of three dimensions, of which ours has the first two swapped */
    KINDS
};

static const char *const names[KINDS] = {"a.plain", "a.cast", "b.transposed", "b.deep"};
static bool on_gpu;

struct side {
    tow_agent *agent;
    tow_tensors *set;
    uint64_t memory;        /* a place */
    atomic_size_t replaced; /* the index of such a tensor, plus 1 */
};

struct scene {
    struct side owners[OWNERS], reader;
    tow_tensors *sources[OWNERS];
    tow_transfer *transfer;
};

static bool is_replaced(void *side, size_t index)
{
    return ((struct side *)side)->replaced == index + 1;
}

/* A float32 that bfloat16 holds exactly. */
static uint32_t value_at(size_t kind, size_t row, size_t column)
{
    return (uint32_t)(0x3000 + (kind * 977 + row * 131 + column) % 0x1000) << 16;
}

static void open_side(struct side *side, const char *name, size_t size)
{
    assert_ok(tow_agent_create(name, (tow_setting[]){{"log", "error"}, {NULL}}, &side->agent));
    side->memory = on_gpu ? gpu_alloc(size, GPU_DEVICE, 0) : (uintptr_t)calloc(1, size);
}

static void describe(struct side *side, tow_tensor *tensors, size_t apart)
{
    for (size_t i = 0; i < KINDS; i++) {
        tensors[i].name = names[i];
        tensors[i].type = place_type(side->memory);
        tensors[i].data = tow_pointer(place_block(side->memory, 0).address + i * apart);
    }
    tow_tensors_options options = {sizeof(options), false, is_replaced, side};
    assert_ok(tow_tensors_create(side->agent, tensors, KINDS, &options, &side->set));
}

/* The owners are replicas. */
static void open_owner(struct side *owner, const char *name)
{
    static uint32_t values[KINDS][ROWS][COLUMNS];
    for (size_t i = 0; i < (size_t)KINDS * ELEMENTS; i++)
        ((uint32_t *)values)[i] = value_at(i / ELEMENTS, i / COLUMNS % ROWS, i % COLUMNS);
    open_side(owner, name, sizeof(values));
    place_write(owner->memory, values, sizeof(values));
    tow_tensor matrix = {
        .dtype = "float32", .item_size = 4, .rank = 2, .shape = (uint64_t[]){ROWS, COLUMNS}};
    tow_tensor tensors[] = {matrix, matrix, matrix, matrix};
    tensors[DEEP].rank = 3;
    tensors[DEEP].shape = (uint64_t[]){ROWS / 16, 16, COLUMNS};
    describe(owner, tensors, sizeof(*values));
}

static void open_reader(struct side *reader)
{
    int64_t row = (int64_t)4 * OUR_COLUMNS;
    open_side(reader, "reader", (size_t)KINDS * OUR_ELEMENTS * 4);
    tow_tensor shard = {.dtype = "float32",
                        .item_size = 4,
                        .rank = 2,
                        .shape = (uint64_t[]){ROWS, OUR_COLUMNS},
                        .global_shape = (uint64_t[]){ROWS, COLUMNS},
                        .offset = (uint64_t[]){0, FIRST_COLUMN}};
    tow_tensor tensors[] = {shard,
                            shard,
                            shard,
                            {.dtype = "float32",
                             .item_size = 4,
                             .rank = 3,
                             .shape = (uint64_t[]){ROWS / 16, 16, OUR_COLUMNS},
                             .strides = (int64_t[]){row, ROWS / 16 * row, 4},
                             .global_shape = (uint64_t[]){ROWS / 16, 16, COLUMNS},
                             .offset = (uint64_t[]){0, 0, FIRST_COLUMN}}};
    tensors[CAST].dtype = "bfloat16";
    tensors[CAST].item_size = 2;
    tensors[TRANSPOSED].strides = (int64_t[]){4, (int64_t)4 * ROWS};
    describe(reader, tensors, (size_t)OUR_ELEMENTS * 4);
}

static tow_status plan(struct scene *scene, tow_direction direction, size_t owners)
{
    tow_transfer_release(scene->transfer);
    scene->transfer = NULL;
    return tow_transfer_create(direction, scene->reader.set, scene->sources, owners,
                               &(tow_transfer_options){sizeof(tow_transfer_options), .cast = true},
                               &scene->transfer);
}

static int set_up(void **state)
{
    struct scene *scene = *state = calloc(1, sizeof(*scene));
    open_reader(&scene->reader);
    for (size_t i = 0; i < OWNERS; i++) {
        tow_bytes blob;
        open_owner(&scene->owners[i], (char[]){(char)('A' + i), 0});
        assert_ok(tow_tensors_share(scene->owners[i].set, TOW_SHARE_WRITABLE, &blob));
        assert_ok(
            tow_tensors_attach(scene->reader.agent, blob.data, blob.size, &scene->sources[i]));
        tow_bytes_free(&blob);
    }
    assert_ok(plan(scene, TOW_READ, OWNERS));
    return 0;
}

static void close_side(struct side *side)
{
    assert_ok(tow_agent_destroy(side->agent));
    assert_ok(tow_tensors_destroy(side->set));
    if (on_gpu)
        gpu_free(side->memory);
    else
        free(tow_pointer(side->memory));
}

/* In the order that is hardest on lifetimes. */
static int tear_down(void **state)
{
    struct scene *scene = *state;
    close_side(&scene->reader);
    for (size_t i = 0; i < OWNERS; i++) {
        close_side(&scene->owners[i]);
        assert_ok(tow_tensors_destroy(scene->sources[i]));
    }
    tow_transfer_release(scene->transfer);
    free(scene);
    return 0;
}

static void clear(const struct side *side, size_t elements)
{
    place_fill(tow_pointer(side->memory), 0, KINDS * elements * 4);
}

static bool has_arrived(const struct scene *scene, enum kind kind)
{
    static uint32_t found[OUR_ELEMENTS];
    place_read(found, scene->reader.memory + kind * sizeof(found), sizeof(found));
    bool right = true;
    for (size_t i = 0; i < OUR_ELEMENTS; i++) {
        size_t row = i / OUR_COLUMNS, column = i % OUR_COLUMNS;
        size_t at = kind == TRANSPOSED ? column * ROWS + row
                    : kind == DEEP     ? (row % 16 * (ROWS / 16) + row / 16) * OUR_COLUMNS + column
                                       : i;
        uint32_t value = kind == CAST ? found[at / 2] >> (at % 2 * 16) << 16 : found[at];
        right &= value == value_at(kind, row, FIRST_COLUMN + column);
    }
    return right;
}

static void pull_and_check(struct scene *scene)
{
    clear(&scene->reader, OUR_ELEMENTS);
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_ok(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS));
    for (enum kind kind = 0; kind < KINDS; kind++)
        assert_true(has_arrived(scene, kind));
}

static tow_transfer_part part_of(const struct scene *scene, size_t owner)
{
    tow_transfer_part part = {sizeof(part)};
    assert_ok(tow_transfer_explain(scene->transfer, owner, &part));
    return part;
}

static void a_pull_is_spread_over_replicas_and_tells_each(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(tow_transfer_wait(scene->transfer, "a", 0), TOW_ERR_NOT_POSTED);
    assert_ok(tow_transfer_set_notification(scene->transfer, "done", 4));
    pull_and_check(scene);
    tow_transfer_state progress = {sizeof(progress)};
    assert_ok(tow_transfer_progress(scene->transfer, &progress));
    assert_int_equal(progress.moved_bytes, KINDS * OUR_ELEMENTS * 4);
    assert_int_equal(progress.arrived, KINDS);
    for (size_t i = 0; i < OWNERS; i++) {
        tow_notification *notification;
        assert_in_range(part_of(scene, i).moved_bytes, progress.bytes / 4, progress.bytes / 2);
        assert_ok(tow_notification_take(scene->owners[i].agent, 0, &notification));
        assert_string_equal(notification->data, "done");
        tow_notification_free(notification);
        assert_pending(tow_notification_take(scene->owners[i].agent, 0, &notification));
    }
}

static void a_push_fills_every_replica_and_only_its_own_columns(void **state)
{
    static uint32_t found[KINDS * ELEMENTS];
    struct scene *scene = *state;
    pull_and_check(scene);
    for (size_t i = 0; i < OWNERS; i++)
        clear(&scene->owners[i], ELEMENTS);
    assert_ok(plan(scene, TOW_WRITE, OWNERS));
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_ok(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS));
    for (size_t owner = 0; owner < OWNERS; owner++) {
        size_t wrong = 0;
        place_read(found, scene->owners[owner].memory, sizeof(found));
        for (size_t i = 0; i < TOW_COUNT(found); i++) {
            bool is_ours = i % COLUMNS - FIRST_COLUMN < OUR_COLUMNS;
            wrong +=
                found[i] != (is_ours ? value_at(i / ELEMENTS, i / COLUMNS % ROWS, i % COLUMNS) : 0);
        }
        assert_int_equal(wrong, 0);
    }
}

static void a_layer_that_has_arrived_is_whole(void **state)
{
    struct scene *scene = *state;
    assert_fails(tow_transfer_wait(scene->transfer, "a.pl", 0), TOW_ERR_NOT_FOUND, "\"a.pl\"");
    for (int round = 0; round < 6; round++) {
        clear(&scene->reader, OUR_ELEMENTS);
        assert_true(tow_transfer_post(scene->transfer) >= 0);
        assert_ok(tow_transfer_wait(scene->transfer, round % 2 ? "b." : "a", PATIENCE_MS));
        assert_true(has_arrived(scene, round % 2 ? DEEP : CAST));
        assert_true(has_arrived(scene, round % 2 ? TRANSPOSED : PLAIN));
        assert_ok(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS));
    }
}

static void *wait_for_it(void *transfer)
{
    tow_status status = tow_transfer_wait(transfer, NULL, PATIENCE_MS);
    return status == TOW_OK || status == TOW_ERR_CANCELED ? transfer : NULL;
}

static void after_a_cancel_nothing_is_written_and_it_can_be_posted_again(void **state)
{
    struct scene *scene = *state;
    size_t size = (size_t)KINDS * OUR_ELEMENTS * 4, cancelled = 0;
    for (int round = 0; round < 60; round++) {
        pthread_t waiter;
        void *outcome;
        assert_true(tow_transfer_post(scene->transfer) >= 0);
        assert_int_equal(pthread_create(&waiter, NULL, wait_for_it, scene->transfer), 0);
        if (round % 3)
            usleep((useconds_t)random_below(1500));
        assert_ok(tow_transfer_cancel(scene->transfer));
        clear(&scene->reader, OUR_ELEMENTS);
        cancelled += tow_transfer_wait(scene->transfer, NULL, 0) == TOW_ERR_CANCELED;
        pthread_join(waiter, &outcome);
        assert_non_null(outcome);
        assert_true(all_bytes_are(tow_pointer(scene->reader.memory), size, 0));
    }
    assert_true(cancelled > 0);
    pull_and_check(scene);
}

static void closing_the_set_ends_its_transfers(void **state)
{
    struct scene *scene = *state;
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_ok(tow_tensors_close(scene->reader.set));
    tow_status status = tow_transfer_wait(scene->transfer, NULL, 0);
    assert_true(status == TOW_OK || status == TOW_ERR_CLOSED);
    assert_fails(tow_transfer_post(scene->transfer), TOW_ERR_CLOSED, "closed");
    assert_int_equal(tow_transfer_wait(scene->transfer, "a", 0), TOW_ERR_CLOSED);
    assert_fails(plan(scene, TOW_READ, OWNERS), TOW_ERR_CLOSED, "closed");
}

static void *close_agent(void *agent)
{
    usleep(300);
    tow_agent_close(agent);
    return NULL;
}

static void replicas_step_in_until_the_last_has_gone(void **state)
{
    struct scene *scene = *state;
    pull_and_check(scene);
    for (size_t gone = 0; gone < OWNERS - 1; gone++) {
        pthread_t closer;
        assert_int_equal(pthread_create(&closer, NULL, close_agent, scene->owners[gone].agent), 0);
        pull_and_check(scene);
        pthread_join(closer, NULL);
        pull_and_check(scene);
        pull_and_check(scene);
        assert_int_equal(part_of(scene, gone).bytes, 0);
        assert_false(part_of(scene, gone).lost);
    }
    assert_ok(tow_tensors_close(scene->owners[OWNERS - 1].set));
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_true(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS) < 0);
    assert_contains(tow_last_error(), "tensor \"");
}

static void a_replaced_tensor_is_named_and_not_served(void **state)
{
    struct scene *scene = *state;
    for (size_t kind = 0; kind < KINDS; kind++) {
        scene->owners[0].replaced = kind + 1;
        assert_ok(plan(scene, TOW_READ, 1));
        assert_pending(tow_transfer_post(scene->transfer));
        assert_fails(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS), TOW_ERR_NOT_REGISTERED,
                     names[kind]);
        assert_fails(tow_tensors_share(scene->owners[0].set, 0, &(tow_bytes){0}),
                     TOW_ERR_NOT_REGISTERED, names[kind]);
    }
    assert_true(
        all_bytes_are(tow_pointer(scene->reader.memory), (size_t)KINDS * OUR_ELEMENTS * 4, 0));
    clear(&scene->owners[0], ELEMENTS);
    assert_ok(plan(scene, TOW_READ, 2));
    pull_and_check(scene);
    assert_true(part_of(scene, 0).lost);

    /* A party that was shunned is used again once no other is left. */
    scene->owners[1].replaced = 1;
    scene->owners[0].replaced = 0;
    assert_pending(tow_transfer_post(scene->transfer));
    assert_ok(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS));
    assert_int_equal(part_of(scene, 0).moved_bytes, KINDS * OUR_ELEMENTS * 4);

    scene->reader.replaced = 1 + DEEP;
    assert_fails(tow_transfer_post(scene->transfer), TOW_ERR_NOT_REGISTERED, "\"b.deep\" has had");
}

static void hold(void *released)
{
    while (!*(atomic_bool *)released)
        usleep(200);
}

static void nothing_moves_before_a_streams_work(void **state)
{
    struct scene *scene = *state;
    static atomic_bool released;
    unsigned (*create)(void **, unsigned) = gpu_function("cuStreamCreate");
    unsigned (*launch)(void *, void (*)(void *), void *) = gpu_function("cuLaunchHostFunc");
    unsigned (*destroy)(void *) = gpu_function("cuStreamDestroy_v2");
    void *stream;
    pull_and_check(scene);
    clear(&scene->reader, OUR_ELEMENTS);
    gpu_enter(0);
    assert_int_equal(create(&stream, 1), 0);
    assert_int_equal(launch(stream, hold, &released), 0);
    gpu_leave();
    assert_pending(tow_transfer_post_after(scene->transfer, stream));
    assert_pending(tow_transfer_wait(scene->transfer, "a.plain", 100));
    assert_int_equal(tow_transfer_post(scene->transfer), TOW_ERR_ACTIVE);
    tow_transfer_state progress = {sizeof(progress)};
    assert_ok(tow_transfer_progress(scene->transfer, &progress));
    released = true;
    assert_int_equal(progress.moved_bytes, 0);
    assert_ok(tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS));
    assert_true(has_arrived(scene, PLAIN) && has_arrived(scene, CAST));
    gpu_enter(0);
    assert_int_equal(destroy(stream), 0);
    gpu_leave();
}

static void bad_descriptions_name_the_tensor(void **state)
{
    struct scene *scene = *state;
    static uint64_t ones[TOW_RANK_MAX + 1] = {4, 1}, zeros[2];
    static char bytes[16];
    tow_tensor good = {"w", "uint8", 1, .data = bytes, .rank = 2, .shape = ones};
    struct {
        tow_tensor tensor;
        tow_status status;
        const char *words;
    } cases[] = {{good, TOW_ERR_INVALID, "\"w\" is in the set twice"},
                 {good, TOW_ERR_INVALID, "number 1 has no name"},
                 {good, TOW_ERR_INVALID, "\"x\" has no dtype"},
                 {good, TOW_ERR_LIMIT, "\"x\" has over 16 dimensions"},
                 {good, TOW_ERR_INVALID, "only one of global_shape and offset"},
                 {good, TOW_ERR_INVALID, "\"x\" has 1 indices from 1 on in dimension 1"},
                 {good, TOW_ERR_LIMIT, "strides that overflow"},
                 {good, TOW_ERR_INVALID, "\"x\" cannot be registered"}};
    for (size_t i = 1; i < TOW_COUNT(cases); i++)
        cases[i].tensor.name = i == 1 ? NULL : "x";
    cases[2].tensor.dtype = "";
    cases[3].tensor.rank = TOW_RANK_MAX + 1;
    cases[4].tensor.offset = zeros;
    cases[5].tensor.offset = cases[5].tensor.global_shape = ones;
    cases[6].tensor.strides = (int64_t[]){INT64_MIN, 1};
    cases[7].tensor.data = NULL;
    for (size_t i = 0; i < TOW_COUNT(cases); i++)
        assert_fails(tow_tensors_create(scene->reader.agent, (tow_tensor[]){good, cases[i].tensor},
                                        2, NULL, &(tow_tensors *){NULL}),
                     cases[i].status, cases[i].words);
    assert_fails(tow_transfer_create(TOW_READ, scene->reader.set, &scene->owners[0].set, 1, NULL,
                                     &scene->transfer),
                 TOW_ERR_INVALID, "not attached by this agent");
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    if ((on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0) && !gpu_present())
        return 77;
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        CASE(a_pull_is_spread_over_replicas_and_tells_each),
        CASE(a_push_fills_every_replica_and_only_its_own_columns),
        CASE(a_layer_that_has_arrived_is_whole),
        CASE(after_a_cancel_nothing_is_written_and_it_can_be_posted_again),
        CASE(closing_the_set_ends_its_transfers),
        CASE(replicas_step_in_until_the_last_has_gone),
        CASE(a_replaced_tensor_is_named_and_not_served),
        CASE(bad_descriptions_name_the_tensor),
        CASE(nothing_moves_before_a_streams_work), /* last, as it needs a GPU */
    };
    payload_is_unordered = true; /* all the agents are in this process */
    return _cmocka_run_group_tests("tensors", tests, TOW_COUNT(tests) - !on_gpu, NULL, NULL) != 0;
}
