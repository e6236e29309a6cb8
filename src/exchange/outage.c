#include "exchange/outage.h"

#include "base/log.h"

#define RETRY_MOST_NS (1000 * TOW_MS)

void tow_outage_note(struct tow_outage *outage, tow_status status)
{
    outage->fault.status = TOW_OK;
    if (status == TOW_OK) {
        outage->retry_ns = 0;
        return;
    }
    /* The first failure may be no more than an old connection, a lost lease or a new leader. */
    if (outage->retry_ns == 2 * TOW_RETRY_LEAST_NS && status != TOW_ERR_CANCELED)
        tow_log(TOW_LOG_WARN, "%s; trying again", tow_last_error());
    tow_fault_keep(&outage->fault, status);
    outage->retry_ns = tow_min(tow_max(2 * outage->retry_ns, TOW_RETRY_LEAST_NS), RETRY_MOST_NS);
    outage->resume_at = tow_now() + outage->retry_ns;
}
