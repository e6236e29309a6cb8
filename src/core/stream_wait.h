/* Holds back requests until the work that was on a CUDA stream at their post has ended. It is the
 * first carrier of such a request, and then passes it to its route. */
#ifndef TOW_CORE_STREAM_WAIT_H
#define TOW_CORE_STREAM_WAIT_H

#include "spi/transport.h"

#include <pthread.h>

struct tow_stream_wait {
    struct tow_carrier carrier;
    struct tow_task task;
    pthread_mutex_t lock;
    struct tow_chain ops;
    void (*pass)(struct tow_op *op);
};

/* A point on a stream. */
struct tow_mark {
    void *context, *event;
};

/* Every context has these: 0, the legacy one and the thread's own. */
static inline bool tow_stream_is_default(const void *stream)
{
    return (uintptr_t)stream <= 2;
}

/* A default stream is that of `context`, or the thread's if that is NULL. */
tow_status tow_mark_make(void *stream, void *context, struct tow_mark *mark);
void tow_mark_drop(struct tow_mark *mark);

void tow_stream_wait_init(struct tow_stream_wait *wait, struct tow_loop *loop,
                          struct tow_ref *owner, void (*pass)(struct tow_op *));

#endif
