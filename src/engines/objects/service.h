/* The operations of a backend that every object store shares. Its instance is its service. */
#pragma once

#include "engines/objects/dialect.h"

/* Sets up a zeroed service. */
void tow_object_service_init(struct tow_object_service *service,
                             const struct tow_object_dialect *dialect,
                             struct tow_services *services);

/* Under the service's lock, before its first use. Reads its settings. */
tow_status tow_object_service_read(struct tow_object_service *service, const tow_setting *given);

/* These are members of tow_backend, tow_storage_ops and tow_route. */
void tow_object_close(void *instance);
tow_status tow_object_configure(void *instance, const tow_setting *settings);
tow_status tow_object_claim(void *instance, struct tow_region *region, const char *description,
                            void **key);
tow_status tow_object_keep_version(void *instance, struct tow_region *region);
void tow_object_forget_version(void *instance, void *etag);
tow_status tow_object_look_up(void *instance, const char *const *names, size_t count,
                              tow_stat *stats);
tow_status tow_object_connect(void *instance, const struct tow_identity *peer,
                              struct tow_reader address, struct tow_endpoint **endpoint);
tow_status tow_object_attach(struct tow_endpoint *endpoint, struct tow_path *path);

/* The members that every store's tow_storage_ops, tow_backend and tow_route have alike. */
#define TOW_OBJECT_STORAGE                                                                         \
    .types = 1u << TOW_MEM_OBJECT, .claim = tow_object_claim, .configure = tow_object_configure,   \
    .query = tow_object_look_up, .keep_version = tow_object_keep_version
#define TOW_OBJECT_BACKEND                                                                         \
    .local = true, .domain = {.dispose = tow_object_forget_version}, .close = tow_object_close,    \
    .connect = tow_object_connect
#define TOW_OBJECT_ROUTE                                                                           \
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT, .remote_types = 1u << TOW_MEM_OBJECT, .rank = 20,  \
    .latency_ns = 500e3, .block_ns = 10e3, .bytes_per_ns = 1, .attach = tow_object_attach
