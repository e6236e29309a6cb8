/* The rules of the safetensors format. A file is the u64 length of its header, that header in JSON,
 * and the tensors' bytes with no gap. No failure here names the file. */
#pragma once

#include "tensors/checkpoint/json.h"

/* Finds where the tensors' bytes start. `head` is the first 64 bytes of the file, or all. */
tow_status tow_header_measure(const char *head, uint64_t file_size, uint64_t *data_start);

/* Reads the header from the first `data_start` bytes of a file, and checks it against the file's
 * size. The records are in the order of their bytes. It must be destroyed even if this fails. */
tow_status tow_header_read(const char *bytes, uint64_t data_start, uint64_t file_size,
                           struct tow_header *header);

void tow_header_destroy(struct tow_header *header);

/* Reads an index, whose files must all be inside its directory. The listings are sorted by file and
 * then by name. It must be destroyed even if this fails. */
tow_status tow_index_read(const char *text, size_t size, struct tow_index *index);

void tow_index_destroy(struct tow_index *index);
