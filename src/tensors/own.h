/* Making a set of the agent's own tensors. */
#pragma once

#include "tensors/set.h"

/* As tow_tensors_create(), but the set can only be read by peers: it takes part in no transfer of
 * this agent's, and has no versions. */
tow_status tow_own_create(tow_agent *agent, const tow_tensor *tensors, size_t count,
                          const tow_tensors_options *options, tow_tensors **set);
