/* The benchmark's samples on S3: the picked blocks, in order, are one object. */
#pragma once

#include "cli/bench_initiator.h"

#define BENCH_KEY "towline-bench"

tow_status object_sample(struct initiator *initiator, tow_direction direction,
                         const struct picks *picks, struct sample *sample);
