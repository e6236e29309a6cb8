/* What a transfer costs: a route's first guess, scaled by how similar transfers turned out. */
#pragma once

#include "spi/transport.h"

/* Two directions, three sizes of request, three sizes of block. */
enum {
    TOW_COST_CLASSES = 18
};

#define TOW_COST_LARGE_BYTES (4 * TOW_MIB) /* the largest size of request starts here */

/* For one peer, route and class. Starts zeroed. */
struct tow_cost {
    float factor, spread; /* of measured time over guessed time */
    uint16_t samples, passed_over;
    uint8_t haste; /* each halves the wait for a trial; it has some if it has lately been best */
    uint8_t trials_left, trials_running; /* requests that measure a slower route again */
};

unsigned tow_cost_class(const struct tow_plan *plan, tow_direction direction);

double tow_cost_estimate(const struct tow_cost *cost, const struct tow_route *route,
                         const struct tow_plan *plan, double *margin);

void tow_cost_record(struct tow_cost *cost, const struct tow_route *route,
                     const struct tow_plan *plan, double ns);

/* Lets the process remember a cost, of the route with this number, for peers that it meets later.
 * It keeps the lowest, since a high one may be the fault of one peer. */
void tow_cost_remember(const struct tow_cost *cost, int route, unsigned class);

/* The estimate for a peer that has not been measured: by the cost that is remembered. */
double tow_cost_expect(int route, const struct tow_plan *plan, unsigned class);

/* Whether there are enough samples to compare routes by. */
bool tow_cost_known(const struct tow_cost *cost);
