/* What a transfer costs: a route's first guess, scaled by how similar transfers turned out. */
#pragma once

#include "spi/transport.h"

/* Two directions, three sizes of request, three sizes of block. */
enum {
    TOW_COST_CLASSES = 18
};

/* For one peer, route and class. Starts zeroed. */
struct tow_cost {
    float factor, spread; /* of measured time over guessed time */
    uint16_t samples, passed_over;
    uint8_t trials_left, trials_running; /* requests that measure a slower route again */
};

unsigned tow_cost_class(const struct tow_plan *plan, tow_direction direction);

double tow_cost_estimate(const struct tow_cost *cost, const struct tow_route *route,
                         const struct tow_plan *plan, double *margin);

void tow_cost_record(struct tow_cost *cost, const struct tow_route *route,
                     const struct tow_plan *plan, double ns);

/* Whether there are enough samples to compare routes by. */
bool tow_cost_known(const struct tow_cost *cost);
