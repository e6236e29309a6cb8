#include "schedule/preamble.h"

#include "schedule/link.h"

bool tow_preamble_take(struct tow_reader *batch, struct tow_preamble *preamble,
                       struct tow_reader *dismissals)
{
    struct tow_reader ahead = *batch;
    if (tow_get_u32(&ahead) != TOW_PREAMBLE_MARK || ahead.failed)
        return false;
    *preamble = (struct tow_preamble){0};
    tow_get(batch, preamble, sizeof(*preamble));
    batch->failed |= preamble->size < sizeof(*preamble) || preamble->dismissals > TOW_LINKS_MAX + 1;
    struct tow_reader rest = tow_get_part(batch, preamble->size - sizeof(*preamble));
    *dismissals = tow_get_part(&rest, preamble->dismissals * sizeof(struct tow_dismissal));
    batch->failed |= rest.failed;
    return true;
}

void tow_preamble_mark_repeat(void *batch, size_t size)
{
    struct tow_reader in = tow_reader_of(batch, size), dismissals;
    struct tow_preamble preamble;
    if (!tow_preamble_take(&in, &preamble, &dismissals) || in.failed)
        return;
    preamble.is_repeat = true;
    memcpy(batch, &preamble, sizeof(preamble));
}

static tow_status malformed(void)
{
    return tow_fail(TOW_ERR_BAD_DATA, "the preamble of a batch is malformed");
}

tow_status tow_preamble_obey(const void *batch, size_t size, const struct tow_preamble_hooks *hooks,
                             void *arg)
{
    struct tow_reader in = tow_reader_of(batch, size), dismissals;
    struct tow_preamble preamble;
    if (!tow_preamble_take(&in, &preamble, &dismissals))
        return TOW_OK;
    if (in.failed)
        return malformed();
    while (dismissals.size) {
        struct tow_dismissal dismissal;
        tow_get(&dismissals, &dismissal, sizeof(dismissal));
        if (dismissal.link > TOW_LINKS_MAX)
            return malformed();
        hooks->dismiss(arg, (unsigned)dismissal.link, dismissal.generation);
    }
    if (preamble.suspect && hooks->is_down(arg, preamble.suspect))
        return tow_fail(TOW_ERR_NO_ROUTE, "its NIC has no carrier");
    return TOW_OK;
}
