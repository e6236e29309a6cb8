/* A real object store on loopback, which checks signatures: MinIO, unless it is started as Garage
 * or as Azurite. */
#pragma once

#include "support/check.h"

#include <sys/types.h>

#define S3_ACCESS_KEY "tester"
#define S3_SECRET_KEY "not/much+of=a-secret"
#define S3_BUCKET "cache"
#define AZURITE_ACCOUNT "devstoreaccount1"
#define AZURITE_KEY                                                                                \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

struct s3_server {
    pid_t pid;
    uint16_t port;
    char url[64], directory[64];
    const char *access_key, *secret_key, *region;
    const char *signature; /* Azurite's, which stands in for those three */
    char certificate[96];  /* empty without TLS; good for 127.0.0.1 and the bucket at localhost */
};

/* Call first. It leaves no variable or file of a cloud's that could lead off loopback, and aims the
 * default endpoints and the proxy variables at a closed port. */
void s3_clean_environment(void);

/* Each returns once the bucket exists. Garage's is in a region of its own, and Azurite's is a
 * container. */
void s3_start(struct s3_server *server, bool secure);
void s3_start_garage(struct s3_server *server);
void s3_start_azurite(struct s3_server *server);

void s3_stop(struct s3_server *server);

/* Points an agent at the server. `more` may be NULL, and overrides the rest. Its
 * "endpoint_override" counts for Azurite too. */
tow_status s3_configure(const struct s3_server *server, tow_agent *agent, const tow_setting *more);

/* These use libcurl's own signatures, and so take only plain keys. The last gives NULL data for a
 * missing object. */
void s3_put(const struct s3_server *server, const char *key, const void *bytes, size_t size);
void s3_remove(const struct s3_server *server, const char *key);
tow_bytes s3_get(const struct s3_server *server, const char *key);

/* Lets anonymous requests read and write the objects whose keys start with "public". */
void s3_open_to_all(const struct s3_server *server);

/* These look at MinIO's disk. */
bool s3_has(const struct s3_server *server, const char *key);
size_t s3_open_uploads(const struct s3_server *server);
