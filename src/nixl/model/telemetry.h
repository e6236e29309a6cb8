/* NIXL's NIXL_TELEMETRY_* variables. */
#pragma once

#include "towline/metrics.h"

/* Lets NIXL_TELEMETRY_ENABLE override `*enabled`. */
tow_status nx_telemetry_switch(bool *enabled);

/* The agent's setting `histogram_bounds`, or NULL. The text lasts until this thread's next call. */
const char *nx_telemetry_bounds(bool enabled);

/* Leaves `*exporter` NULL if none is asked for, and also if the port is taken, since all the ranks
 * of a job are given the same port. */
tow_status nx_telemetry_export(tow_agent *agent, bool enabled, tow_exporter **exporter);
