/* A trial of faults/main.c in which tensors are pulled from two replicas, and pushed back. */
#pragma once

#include "faults/inject.h"

/* Takes each step until it succeeds. Returns whether the fault, which may be NULL, has struck. */
bool run_tensor_trial(const char *routes, bool publishes, const struct fault *fault);
