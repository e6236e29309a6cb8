/* All of Towline's public API. */
#ifndef TOWLINE_TOWLINE_H
#define TOWLINE_TOWLINE_H

#include "towline/agent.h"
#include "towline/checkpoint.h"
#include "towline/discovery.h"
#include "towline/domain.h"
#include "towline/list.h"
#include "towline/log.h"
#include "towline/memory.h"
#include "towline/metrics.h"
#include "towline/peer.h"
#include "towline/request.h"
#include "towline/scope.h"
#include "towline/storage.h"
#include "towline/tensors.h"
#include "towline/types.h"
#include "towline/versions.h"

#endif
