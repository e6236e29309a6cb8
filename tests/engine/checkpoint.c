/* usage: test_checkpoint [gpu]
 * The C API of checkpoints, and its threads. tests/python has the tests of slices and of the
 * format.
 */
#include "support/gpu.h"
#include "support/place.h"
#include "support/s3_server.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    ROWS = 1024,
    COLUMNS = 1024,
    ELEMENTS = ROWS * COLUMNS,
    HALF = ELEMENTS / 2,
    HEADER = 200 /* so that the tensors are not aligned for O_DIRECT */
};

static const char index_text[] = "{\"weight_map\": {\"rows\": \"part\", \"columns\": \"part\"}}";
static bool on_gpu;

/* Two matrices, in which each element is its own number. */
static struct {
    uint64_t length;
    char header[HEADER];
    uint32_t elements[2 * ELEMENTS];
} file = {HEADER};

/* Ours are the lower half of one matrix, which is read straight, and the right half of the other,
 * which is read in spans. */
struct scene {
    char directory[64], part[96], index[96];
    uint64_t memory; /* a place */
    tow_agent *agent;
    tow_tensors *ours, *checkpoint;
    tow_transfer *transfer;
};

static void fill_file(void)
{
    int size =
        snprintf(file.header, HEADER,
                 "{\"rows\":{\"dtype\":\"U32\",\"shape\":[%d,%d],\"data_offsets\":[0,%d]},"
                 "\"columns\":{\"dtype\":\"U32\",\"shape\":[%d,%d],\"data_offsets\":[%d,%d]}}",
                 ROWS, COLUMNS, 4 * ELEMENTS, ROWS, COLUMNS, 4 * ELEMENTS, 8 * ELEMENTS);
    memset(file.header + size, ' ', (size_t)(HEADER - size));
    for (uint32_t i = 0; i < TOW_COUNT(file.elements); i++)
        file.elements[i] = i;
}

/* It leaves the file out of the page cache. */
static void write_file(const char *path, const void *bytes, size_t size)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    assert_int_equal(write(fd, bytes, size), size);
    fdatasync(fd);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
}

static void describe_ours(struct scene *scene)
{
    char *data = tow_pointer(place_block(scene->memory, 0).address);
    const uint64_t whole[] = {ROWS, COLUMNS};
    tow_tensor tensors[] = {
        {"columns", "uint32", 4, place_type(scene->memory), .data = data, .rank = 2,
         .shape = (uint64_t[]){ROWS, COLUMNS / 2}, NULL, whole, (uint64_t[]){0, COLUMNS / 2}},
        {"rows", "uint32", 4, place_type(scene->memory), .data = data + 4 * HALF, .rank = 2,
         .shape = (uint64_t[]){ROWS / 2, COLUMNS}, NULL, whole, (uint64_t[]){ROWS / 2, 0}}};
    assert_ok(tow_tensors_create(scene->agent, tensors, 2, NULL, &scene->ours));
}

static int set_up(void **state)
{
    struct scene *scene = *state = calloc(1, sizeof(*scene));
    snprintf(scene->directory, sizeof(scene->directory), "checkpoint-XXXXXX");
    assert_non_null(mkdtemp(scene->directory));
    snprintf(scene->part, sizeof(scene->part), "%s/part", scene->directory);
    snprintf(scene->index, sizeof(scene->index), "%s/x.safetensors.index.json", scene->directory);
    write_file(scene->part, &file, sizeof(file));
    write_file(scene->index, index_text, strlen(index_text));
    scene->memory = on_gpu ? gpu_alloc(8 * HALF, GPU_DEVICE, 0) : (uintptr_t)calloc(8, HALF);
    assert_ok(tow_agent_create("loader", (tow_setting[]){{"log", "error"}, {NULL}}, &scene->agent));
    describe_ours(scene);
    return 0;
}

/* The agent goes first, as the other handles may outlive it. */
static int tear_down(void **state)
{
    struct scene *scene = *state;
    assert_ok(tow_tensors_close(scene->ours));
    assert_ok(tow_agent_destroy(scene->agent));
    assert_ok(tow_tensors_destroy(scene->checkpoint));
    tow_transfer_release(scene->transfer);
    assert_ok(tow_tensors_destroy(scene->ours));
    if (on_gpu)
        gpu_free(scene->memory);
    else
        free(tow_pointer(scene->memory));
    unlink(scene->part);
    unlink(scene->index);
    rmdir(scene->directory);
    free(scene);
    return 0;
}

static void plan(struct scene *scene, const char *location)
{
    assert_ok(tow_checkpoint_open(scene->agent, location, NULL, &scene->checkpoint));
    assert_ok(
        tow_transfer_create(TOW_READ, scene->ours, &scene->checkpoint, 1, NULL, &scene->transfer));
}

static tow_status pull(struct scene *scene)
{
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    return tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS);
}

static void check_elements(const struct scene *scene)
{
    static uint32_t got[2 * HALF];
    size_t wrong = 0;
    place_read(got, scene->memory, sizeof(got));
    for (size_t i = 0, width = COLUMNS / 2; i < HALF; i++)
        wrong += got[i] != ELEMENTS + i / width * COLUMNS + width + i % width ||
                 got[HALF + i] != HALF + i;
    assert_int_equal(wrong, 0);
}

static void a_plan_outlives_the_handle_and_a_cancel(void **state)
{
    struct scene *scene = *state;
    plan(scene, scene->directory);
    tow_tensor tensor;
    assert_ok(tow_tensors_get(scene->checkpoint, 1, &tensor));
    assert_true(strcmp(tensor.name, "columns") == 0 && tensor.type == TOW_MEM_FILE);
    assert_string_equal(tow_tensors_owner(scene->checkpoint), scene->directory);
    assert_ok(tow_tensors_destroy(scene->checkpoint));
    scene->checkpoint = NULL;
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_ok(tow_transfer_cancel(scene->transfer));
    assert_ok(pull(scene));
    check_elements(scene);
}

static void closing_ends_a_running_pull_and_fails_the_next(void **state)
{
    struct scene *scene = *state;
    plan(scene, scene->index);
    assert_true(tow_transfer_post(scene->transfer) >= 0);
    assert_ok(tow_checkpoint_close(scene->checkpoint));
    tow_status status = tow_transfer_wait(scene->transfer, NULL, PATIENCE_MS);
    assert_true(status == TOW_OK || status == TOW_ERR_NOT_REGISTERED);
    assert_fails(pull(scene), TOW_ERR_NOT_REGISTERED, "checkpoint has been closed");
    assert_ok(tow_checkpoint_close(scene->checkpoint));
    assert_fails(tow_checkpoint_close(scene->ours), TOW_ERR_INVALID, "no checkpoint");
}

static void a_truncated_file_fails_a_pull_and_an_opening(void **state)
{
    struct scene *scene = *state;
    plan(scene, scene->part);
    assert_int_equal(truncate(scene->part, MIB), 0);
    assert_fails(pull(scene), TOW_ERR_IO, "part: it has been truncated");
    assert_fails(tow_checkpoint_open(scene->agent, scene->directory, NULL, &(tow_tensors *){NULL}),
                 TOW_ERR_BAD_DATA, "part: it is truncated");
}

static void objects_load_until_one_is_replaced(void **state)
{
    struct scene *scene = *state;
    struct s3_server server;
    s3_start(&server, false);
    s3_put(&server, "m/part", &file, sizeof(file));
    s3_put(&server, "m/model.safetensors.index.json", index_text, strlen(index_text));
    assert_ok(s3_configure(&server, scene->agent, NULL));
    plan(scene, "s3://" S3_BUCKET "/m");
    assert_ok(pull(scene));
    check_elements(scene);
    file.elements[0]++;
    s3_put(&server, "m/part", &file, sizeof(file));
    assert_fails(pull(scene), TOW_ERR_IO, "replaced since it was first read");
    s3_stop(&server);
}

int main(int argc, char **argv)
{
    on_gpu = argc > 1;
    if (on_gpu && !gpu_present())
        return 1;
    s3_clean_environment();
    fill_file();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_plan_outlives_the_handle_and_a_cancel, set_up, tear_down),
        cmocka_unit_test_setup_teardown(closing_ends_a_running_pull_and_fails_the_next, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_truncated_file_fails_a_pull_and_an_opening, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(objects_load_until_one_is_replaced, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
