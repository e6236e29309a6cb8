/* The operations of the CUDA device, which spi/device.h describes. */
#pragma once

#include "devices/cuda/driver.h"

tow_status tow_cuda_copy(struct tow_ticket **ticket, void *context,
                         const struct tow_device_move *moves, size_t count);
tow_status tow_cuda_copy_across(struct tow_ticket **ticket, void *to_context, void *from_context,
                                const struct tow_device_move *moves, size_t count);
tow_status tow_cuda_poll(struct tow_ticket **ticket);
tow_status tow_cuda_wait(struct tow_ticket **ticket, tow_status earlier);
void tow_cuda_settle(void);
void tow_cuda_forbid_batches(void);

/* Whether copy() may use the driver's batch copy. */
bool tow_cuda_has_batches(void);

/* Runs `call` in the context, on a stream of its own, and waits for what it has started there. */
tow_status tow_cuda_run(CUcontext context, tow_status (*call)(CUstream stream, const void *arg),
                        const void *arg);

/* Points on a caller's stream (mark.c), and sharing between processes (share.c). */
tow_status tow_cuda_mark(void *stream, void *context, struct tow_mark *mark);
tow_status tow_cuda_poll_mark(const struct tow_mark *mark);
void tow_cuda_drop_mark(struct tow_mark *mark);

tow_status tow_cuda_share(const struct tow_facts *facts, struct tow_share *share);
tow_status tow_cuda_open(const struct tow_share *share, const struct tow_facts *user, char **base,
                         bool *opened);
void tow_cuda_close(void *context, char *base);
tow_status tow_cuda_export_dmabuf(uint64_t address, uint64_t length, int *fd);
uint64_t tow_cuda_life(void *context);

/* Sharing virtual memory between processes (pages.c). */
bool tow_cuda_find_pages(uint64_t address, struct tow_pages *pages);
tow_status tow_cuda_export_pages(const struct tow_pages *pages, unsigned ways,
                                 struct tow_pages_handle *handle);
tow_status tow_cuda_import_pages(const struct tow_pages_handle *handle, uint64_t size,
                                 const struct tow_facts *user, uint64_t *address);
void tow_cuda_drop_pages(void *context, uint64_t address, uint64_t size);

/* The `exports` of struct tow_facts, for memory that no context owns. */
uint8_t tow_cuda_exports_of(uint64_t address);
