/* Random requests, checked against memcpy on copies of both pools. */
#include "conformance/suite.h"
#include "support/process.h"

#include "base/util.h"

enum {
    ROUNDS = 120,
    BLOCKS_MAX = 6000,
    SLICES = 8
};

struct shape {
    size_t count;
    size_t offsets[2][BLOCKS_MAX], lengths[BLOCKS_MAX];
    tow_list *lists[2];
};

static size_t random_length(void)
{
    static const size_t scales[] = {2, 70, 300, 5000, 70000, 900 * KIB};
    size_t length = random_below(scales[random_below(TOW_COUNT(scales))]);
    return random_below(3) ? length : length / 64 * 64;
}

/* Adds strides of blocks that never overlap, and never cross from one slice of a pool to the next.
 */
static void make_shape(struct shape *shape, const uint64_t *bases, bool uniform)
{
    size_t next[2] = {random_below(100), random_below(100)}, length = random_length();
    size_t slice = POOL / SLICES, most = 1 + random_below(BLOCKS_MAX);
    for (shape->count = 0; shape->count < most; length = uniform ? length : random_length()) {
        size_t count = tow_min(1 + random_below(random_below(2) ? 3 : 900), most - shape->count);
        size_t strides[2];
        for (int side = 0; side < 2; side++) {
            next[side] += random_below(2) ? 0 : random_below(200);
            strides[side] = length + (random_below(2) ? 0 : random_below(130));
            if (next[side] % slice + length > slice)
                next[side] = (next[side] / slice + 1) * slice;
            if (next[side] >= POOL)
                return;
            count = tow_min(count,
                            (slice - next[side] % slice - length) / tow_max(strides[side], 1) + 1);
        }
        for (int side = 0; side < 2; side++) {
            bool as_stride = random_below(2);
            if (as_stride)
                list_add_stride(shape->lists[side], bases[side] + next[side], length, strides[side],
                                count);
            for (size_t i = 0; i < count; i++, next[side] += strides[side]) {
                shape->offsets[side][shape->count + i] = next[side];
                shape->lengths[shape->count + i] = length;
                if (!as_stride)
                    list_add(shape->lists[side], bases[side] + next[side], length);
            }
        }
        shape->count += count;
    }
}

static void shuffle(uint32_t *indices, size_t count, bool really)
{
    for (size_t i = 0; i < count; i++) {
        size_t other = really ? random_below(i + 1) : i;
        indices[i] = indices[other];
        indices[other] = (uint32_t)i;
    }
}

static void one_round(struct pair *pair, char *const *model)
{
    static struct shape shape;
    static uint32_t indices[2][BLOCKS_MAX];
    const uint64_t bases[] = {(uintptr_t)pair->local, pair->remote};
    bool uniform = random_below(2), prepared = random_below(3);
    tow_direction direction = random_below(2) ? TOW_READ : TOW_WRITE;
    unsigned flags = random_below(4) ? 0 : TOW_REQUEST_NO_MERGE;
    for (int side = 0; side < 2; side++)
        shape.lists[side] = list_of(bases[side], 0, 0, 0);
    make_shape(&shape, bases, uniform);

    /* Blocks of one length can be paired in any way; others only with their own partner. */
    size_t count = prepared ? random_below(shape.count + 1) : shape.count;
    shuffle(indices[0], shape.count, prepared && random_below(4));
    shuffle(indices[1], shape.count, prepared && random_below(4));
    const uint32_t *picks[] = {indices[0], indices[uniform]};
    tow_request *request;
    if (prepared) {
        tow_prepared *local, *remote;
        assert_ok(tow_prepare(pair->agent, NULL, shape.lists[0], &local));
        assert_ok(tow_prepare(pair->agent, pair->peer, shape.lists[1], &remote));
        assert_ok(tow_request_select(direction, local, picks[0], remote, picks[1], count, flags,
                                     &request));
        tow_prepared_release(local);
        tow_prepared_release(remote);
    } else {
        assert_ok(tow_request_create(pair->agent, direction, shape.lists[0], pair->peer,
                                     shape.lists[1], flags, &request));
    }
    tow_list_destroy(shape.lists[0]);
    tow_list_destroy(shape.lists[1]);
    assert_ok(run(request));
    tow_request_release(request);

    int to = direction == TOW_WRITE, from = !to;
    for (size_t i = 0; i < count; i++)
        memcpy(model[to] + shape.offsets[to][picks[to][i]],
               model[from] + shape.offsets[from][picks[from][i]], shape.lengths[picks[0][i]]);
    assert_true(memcmp(place_view(pair->local, POOL), model[0], POOL) == 0);
    if (to)
        assert_true(memcmp(remote_peek(&pair->target, pair->remote, POOL), model[1], POOL) == 0);
}

static void check_against_model(struct pair *pair)
{
    char *model[] = {malloc(POOL), malloc(POOL)};
    int rounds = store || pair_memory[0] || pair_memory[1] ? ROUNDS / 6 : ROUNDS / 2;
    for (int round = 0; round < (SANITIZED ? rounds / 4 : rounds); round++) {
        if (round % 10 == 0) {
            random_fill(model[0], POOL);
            random_fill(model[1], POOL);
            place_write((uintptr_t)pair->local, model[0], POOL);
            remote_poke(&pair->target, pair->remote, model[1], POOL);
        }
        one_round(pair, model);
    }
    free(model[0]);
    free(model[1]);
}

static void random_requests_match_memcpy(void **state)
{
    check_against_model(*state);
}

static void random_requests_match_memcpy_across_regions(void **state)
{
    struct pair *pair = *state;
    assert_ok(place_deregister(pair->agent, pair->local, POOL));
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
    for (size_t at = 0; at < POOL; at += POOL / SLICES) {
        assert_ok(place_register(pair->agent, pair->local + at, POOL / SLICES, 0));
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, pair->remote + at, POOL / SLICES, 0));
    }
    remote_introduce(&pair->target, pair->agent);
    check_against_model(pair);
}

const struct suite_case model_cases[] = {
    CASE(random_requests_match_memcpy, IN_PLACE),
    CASE(random_requests_match_memcpy_across_regions, IN_PLACE),
    {{NULL}},
};
