/* Holds back requests until the work that was on a CUDA stream at their post has ended. It is the
 * first carrier of such a request, and then passes it to its route. */
#pragma once

#include "base/loop.h"
#include "schedule/queue.h"
#include "spi/device.h"

struct tow_stream_wait {
    struct tow_carrier carrier;
    struct tow_task task;
    struct tow_queue queue;
    void (*pass)(struct tow_op *op);
};

void tow_stream_wait_init(struct tow_stream_wait *wait, struct tow_loop *loop,
                          struct tow_ref *owner, void (*pass)(struct tow_op *));
