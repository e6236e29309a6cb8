/* The blob of a set of tensors, which is attached and planned against. */
#include "support/fuzz.h"

#include <sys/mman.h>

static tow_agent *agent;
static tow_tensors *ours;

static tow_tensors *describe(tow_agent *owner, unsigned page_number, const int64_t *strides)
{
    static const uint64_t shape[] = {8, 16}, global[] = {8, 32}, offset[] = {0, 16};
    char *page = fuzz_page(page_number, PROT_READ | PROT_WRITE);
    tow_tensor tensors[] = {
        {"a", "float32", 4, .data = page, .rank = 2, .shape = shape, strides, global, offset},
        {"b", "float32", 4, .data = page, .rank = 2, .shape = shape, strides, global, offset},
        {"c.d", strides ? "float16" : "bfloat16", 2, .data = page + 2048, .rank = 2,
         .shape = shape},
        {"e", "uint8", 1, .data = page + 4000}};
    tow_tensors *set = NULL;
    require(tow_tensors_create(owner, tensors, TOW_COUNT(tensors), NULL, &set) == TOW_OK);
    return set;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    tow_agent *peer = fuzz_agent("peer", "map,ring,cma,tcp");
    tow_tensors *theirs = describe(peer, 1, (int64_t[]){8, 128});
    tow_bytes blob;
    require(tow_tensors_share(theirs, TOW_SHARE_WRITABLE, &blob) == TOW_OK);
    fuzz_seed(blob.data, blob.size);
    tow_bytes_free(&blob);
    require(tow_tensors_destroy(theirs) == TOW_OK && tow_agent_destroy(peer) == TOW_OK);
    agent = fuzz_agent("fuzzer", "map,ring,cma,tcp");
    ours = describe(agent, 0, NULL);
    return 0;
}

/* Nothing is posted, so no address in a blob is ever dialled. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tow_tensors *theirs;
    if (tow_tensors_attach(agent, data, size, &theirs) != TOW_OK)
        return 0;
    tow_tensor tensor;
    for (size_t i = 0; tow_tensors_get(theirs, i, &tensor) == TOW_OK; i++)
        require(*tensor.name && *tensor.dtype && tensor.rank <= TOW_RANK_MAX);
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        tow_transfer *transfer = NULL;
        tow_status status = tow_transfer_create(
            direction, ours, (tow_tensors *[]){theirs, theirs}, 2,
            &(tow_transfer_options){sizeof(tow_transfer_options), .cast = true}, &transfer);
        require(status == TOW_OK || !strstr(tow_last_error(), "rows at index"));
        tow_transfer_release(transfer);
    }
    tow_peer_invalidate(agent, tow_tensors_owner(theirs));
    require(tow_tensors_destroy(theirs) == TOW_OK);
    return 0;
}
