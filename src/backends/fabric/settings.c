#include "backends/fabric/settings.h"

#include "base/parse.h"

static tow_status read_gbps(const char *text, void *field)
{
    return tow_parse_count(text, 0, UINT32_MAX, field);
}

#define FIELD(name) offsetof(struct tow_fabric_settings, name)

const struct tow_known_setting tow_fabric_known_settings[] = {
    {"fabric_wanted", "TOW_FABRIC_WANTED", tow_setting_switch, FIELD(is_wanted)},
    {"fabric_host_gbps", "TOW_FABRIC_HOST_GBPS", read_gbps, FIELD(host_gbps)},
};
