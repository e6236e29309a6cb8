/* The bytes of a safetensors file, and the same as an index. */
#include "support/fuzz.h"

#include "tensors/checkpoint/format.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char header[] =
        "{\"__metadata__\":{\"format\":\"pt\"},"
        "\"a\":{\"dtype\":\"BF16\",\"shape\":[2,1],\"data_offsets\":[0,4]},"
        "\"b\":{\"dtype\":\"F4\",\"shape\":[8],\"data_offsets\":[4,8]},"
        "\"c\":{\"dtype\":\"I64\",\"shape\":[0,9],\"data_offsets\":[8,8]}}";
    static const char index[] = "\xef\xbb\xbf{\"weight_map\":{\"a\":\"x/.y\",\"b\":\"./z..\"}}\r\n";
    struct tow_writer file = {0};
    tow_put_u64(&file, strlen(header));
    tow_put(&file, header, strlen(header));
    tow_put_u64(&file, 0);
    fuzz_seed(file.data, file.size);
    fuzz_seed(index, strlen(index));
    free(file.data);
    return 0;
}

/* What passes has tensors that lie in the file, one after another. */
static void try_file(const char *bytes, size_t size)
{
    struct tow_header header = {0};
    uint64_t start, end = 0;
    if (tow_header_measure(bytes, size, &start) == TOW_OK &&
        tow_header_read(bytes, start, size, &header) == TOW_OK) {
        for (const struct tow_record *at = header.at; at < header.at + header.count; at++) {
            uint64_t length = at->item_size;
            for (size_t i = 0; i < at->rank; i++)
                length *= at->shape[i];
            require(at->begin == end && length <= size);
            end += length;
        }
        require(start + end == size);
    }
    tow_header_destroy(&header);
}

static void try_index(const char *text, size_t size)
{
    struct tow_index index = {0};
    bool passes = tow_index_read(text, size, &index) == TOW_OK;
    for (size_t i = 0; passes && i < index.count; i++) {
        const char *file = index.at[i].file;
        require(*file != '/' && strncmp(file, "../", 3) != 0 && !strstr(file, "/../"));
    }
    tow_index_destroy(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_file((const char *)data, size);
    try_index((const char *)data, size);
    return 0;
}
