/* What a reply's headers and errors mean. */
#ifndef TOW_BACKENDS_S3_REPLY_H
#define TOW_BACKENDS_S3_REPLY_H

#include "backends/s3/call.h"

/* A status line starts the reply afresh. */
void tow_s3_reply_add_header(struct tow_s3_reply *reply, const char *bytes, size_t size);

/* Each fails the call, and sets its `passing` and `general`. The first is for a reply that reports
 * an error, and the second for an exchange that libcurl gave up. */
tow_status tow_s3_fail_refused(const struct tow_s3_config *config, struct tow_s3_call *call);
tow_status tow_s3_fail_broken(const struct tow_s3_config *config, struct tow_s3_call *call,
                              CURLcode code, const char *detail);

#endif
