/* The tests of the servers that the environment names. They mostly wait, so the caller starts their
 * probes early and finishes them last. Each needs an agent that starts; see survey.h. */
#pragma once

#include "cli/check/probe.h"

/* etcd, or torch's TCPStore. */
struct probe store_probe(void);

/* S3. `object` is the key of an object to read, which is first written if it is missing. With NULL
 * the probe only asks for a key that does not exist, since Towline cannot delete objects. */
struct probe s3_probe(const char *object);

/* Azure Blob Storage. The probe only asks whether a blob exists. */
struct probe azure_probe(void);
