#include "faults/tensors.h"

#include "support/check.h"

#include "base/util.h"

enum {
    SIDE = 40,
    ELEMENTS = SIDE * SIDE,
    READER = 2, /* the sides before it are the owners */
    TRIES = 4
};

struct trial {
    const char *routes;
    bool publishes; /* then the first side is the only owner, and no tensor is transposed */
    tow_agent *agents[3];
    tow_tensors *sets[3], *sources[2];
    tow_transfer *transfer;
};

/* By side and tensor. The reader has the second tensor transposed. */
static uint32_t memory[3][2][ELEMENTS];

static bool is_never_replaced(void *arg, size_t index)
{
    return false;
}

static tow_status create(struct trial *trial, int side)
{
    tow_setting settings[] = {
        {"routes", trial->routes}, {"timeout_ms", "100"}, {"log", "off"}, {0}};
    return tow_agent_create((char[]){(char)('a' + side), 0}, settings, &trial->agents[side]);
}

static tow_status describe(struct trial *trial, int side)
{
    static const uint64_t shape[] = {SIDE, SIDE};
    static const int64_t transposed[] = {4, (int64_t)4 * SIDE};
    tow_tensor tensors[] = {
        {"one", "uint32", 4, .data = memory[side][0], .rank = 2, .shape = shape},
        {"two", "uint32", 4, .data = memory[side][1], .rank = 2, .shape = shape,
         .strides = side == READER && !trial->publishes ? transposed : NULL}};
    tow_tensors_options options = {sizeof(options), .is_replaced = is_never_replaced};
    return tow_tensors_create(trial->agents[side], tensors, 2, &options, &trial->sets[side]);
}

static tow_status attach(struct trial *trial, int side)
{
    tow_bytes blob = {0};
    if (side == READER)
        return TOW_OK;
    int owner = trial->publishes ? 0 : side, reader = trial->publishes ? side + 1 : READER;
    tow_status status = tow_tensors_share(trial->sets[owner], TOW_SHARE_WRITABLE, &blob);
    if (status == TOW_OK)
        status =
            tow_tensors_attach(trial->agents[reader], blob.data, blob.size, &trial->sources[side]);
    tow_bytes_free(&blob);
    return status;
}

static uint32_t value_at(int side, size_t tensor, size_t index)
{
    return (uint32_t)(1 + (side == READER && tensor ? index % SIDE * SIDE + index / SIDE : index));
}

/* The first round pushes, and the others pull. Before the last, one replica closes its set. */
static tow_status move(struct trial *trial, int round)
{
    for (size_t i = 0; i < (size_t)3 * 2 * ELEMENTS; i++) {
        int side = (int)(i / ELEMENTS / 2);
        memory[side][i / ELEMENTS % 2][i % ELEMENTS] =
            (side == READER) == !round ? value_at(side, i / ELEMENTS % 2, i % ELEMENTS) : 0;
    }
    tow_transfer_release(trial->transfer);
    trial->transfer = NULL;
    tow_status status = round == 2 ? tow_tensors_close(trial->sets[0]) : TOW_OK;
    if (status == TOW_OK)
        status = tow_transfer_create(round ? TOW_READ : TOW_WRITE, trial->sets[READER],
                                     trial->sources, 2, NULL, &trial->transfer);
    if (status == TOW_OK)
        status = tow_transfer_set_notification(trial->transfer, "", 0);
    if (status == TOW_OK && (status = tow_transfer_post(trial->transfer)) == TOW_PENDING)
        status = tow_transfer_wait(trial->transfer, NULL, 10000);
    assert_int_not_equal(status, TOW_PENDING);
    for (size_t i = 0; status == TOW_OK && i < (size_t)3 * 2 * ELEMENTS; i++) {
        int side = (int)(i / ELEMENTS / 2);
        assert_true(memory[side][i / ELEMENTS % 2][i % ELEMENTS] ==
                    value_at(side, i / ELEMENTS % 2, i % ELEMENTS));
    }
    return status;
}

/* In each round the first side publishes other values. The other two pull them, the last through
 * the one before, which has its layout. */
static tow_status update(struct trial *trial, int round)
{
    static uint32_t step;
    for (size_t i = 0; i < (size_t)2 * ELEMENTS; i += 40)
        memory[0][i / ELEMENTS][i % ELEMENTS] = ++step;
    uint64_t version;
    tow_status status = tow_tensors_publish(trial->sets[0], NULL, &version);
    for (int side = 1; status == TOW_OK && side < 3; side++) {
        tow_transfer_options options = {sizeof(options),
                                        .deltas = round < 2 ? TOW_DELTAS_ALWAYS : TOW_DELTAS_AUTO};
        tow_tensors **source = &trial->sources[side - 1];
        tow_transfer_release(trial->transfer);
        trial->transfer = NULL;
        status = tow_tensors_wait_version(source, 1, version - 1, 10000, &(uint64_t){0});
        if (status == TOW_OK)
            status = tow_transfer_create(TOW_READ, trial->sets[side], source, 1, &options,
                                         &trial->transfer);
        if (status == TOW_OK && (status = tow_transfer_post(trial->transfer)) == TOW_PENDING)
            status = tow_transfer_wait(trial->transfer, NULL, 10000);
        assert_int_not_equal(status, TOW_PENDING);
        if (status == TOW_OK)
            assert_memory_equal(memory[side], memory[0], sizeof(memory[0]));
    }
    return status;
}

bool run_tensor_trial(const char *routes, bool publishes, const struct fault *fault)
{
    tow_status (*const steps[])(struct trial *, int) = {describe, attach,
                                                        publishes ? update : move};
    struct trial trial = {routes, publishes};
    for (int side = 0; side < 3; side++)
        assert_ok(create(&trial, side));
    inject_begin(fault);
    for (size_t i = 0; i < 3 * TOW_COUNT(steps); i++) {
        tow_status status = steps[i / 3](&trial, (int)(i % 3));
        for (int tries = 0; status != TOW_OK && tries < TRIES; tries++) {
            assert_true(status < 0 && *tow_last_error());
            if (status != TOW_ERR_TIMEOUT || tries) /* a busy machine can cause a timeout too */
                assert_true(inject_end());
            status = steps[i / 3](&trial, (int)(i % 3));
        }
        assert_ok(status);
    }
    bool struck = inject_end();
    tow_transfer_release(trial.transfer);
    for (int side = 0; side < 3; side++) {
        assert_ok(tow_tensors_destroy(trial.sets[side]));
        assert_ok(tow_tensors_destroy(side == READER ? NULL : trial.sources[side]));
        assert_ok(tow_agent_destroy(trial.agents[side]));
    }
    return struck;
}
