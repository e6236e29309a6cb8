#include "peers/cost.h"

enum {
    WARM_UP = 3
};

static _Atomic float remembered[TOW_ROUTES_MAX][TOW_COST_CLASSES]; /* factors, or 0 */

unsigned tow_cost_class(const struct tow_plan *plan, tow_direction direction)
{
    uint64_t block = plan->blocks ? plan->bytes / plan->blocks : 0;
    unsigned by_request = (plan->bytes >= 64 * TOW_KIB) + (plan->bytes >= TOW_COST_LARGE_BYTES);
    unsigned by_block = (block >= 2 * TOW_KIB) + (block >= 16 * TOW_KIB);
    return (direction == TOW_WRITE) * 9 + by_request * 3 + by_block;
}

static double guess(const struct tow_route *route, const struct tow_plan *plan)
{
    return route->latency_ns + route->block_ns * plan->blocks +
           (double)plan->bytes / route->bytes_per_ns;
}

double tow_cost_estimate(const struct tow_cost *cost, const struct tow_route *route,
                         const struct tow_plan *plan, double *margin)
{
    double base = guess(route, plan);
    double estimate = cost->samples ? base * cost->factor : base;
    if (margin)
        *margin = tow_cost_known(cost) ? 2 * base * cost->spread + estimate / 20 : estimate;
    return estimate;
}

void tow_cost_record(struct tow_cost *cost, const struct tow_route *route,
                     const struct tow_plan *plan, double ns)
{
    float factor = (float)(ns / guess(route, plan));
    if (!tow_cost_known(cost)) {
        /* The first ones pay for connecting and for page faults, so keep the best. */
        if (cost->samples++ == 0 || factor < cost->factor)
            cost->factor = factor;
        cost->spread = cost->factor / 4;
        return;
    }
    if (cost->trials_running) { /* what it was known for may be long out of date */
        cost->trials_running--;
        cost->factor = factor < cost->factor ? factor : cost->factor;
    }
    if (factor > 4 * cost->factor) /* one stall must not condemn a route */
        factor = 4 * cost->factor;
    float error = factor - cost->factor;
    cost->factor += error / 4;
    cost->spread += ((error < 0 ? -error : error) - cost->spread) / 4;
}

void tow_cost_remember(const struct tow_cost *cost, int route, unsigned class)
{
    float least = atomic_load_explicit(&remembered[route][class], memory_order_relaxed);
    if (tow_cost_known(cost) && (least == 0 || cost->factor < least))
        atomic_store_explicit(&remembered[route][class], cost->factor, memory_order_relaxed);
}

double tow_cost_expect(int route, const struct tow_plan *plan, unsigned class)
{
    float factor = atomic_load_explicit(&remembered[route][class], memory_order_relaxed);
    return guess(tow_routes[route], plan) * (factor > 0 ? factor : 1);
}

bool tow_cost_known(const struct tow_cost *cost)
{
    return cost->samples >= WARM_UP;
}
