#include "test_utils.h"

#include <cstdio>
#include <cstdlib>

void nixl_exit_on_failure(bool holds, std::string_view message, std::string_view agent)
{
    if (holds)
        return;
    std::string line(agent);
    fprintf(stderr, "%s\n", line.append(agent.empty() ? "" : ": ").append(message).c_str());
    exit(EXIT_FAILURE);
}

void nixl_exit_on_failure(nixl_status_t status, std::string_view message, std::string_view agent)
{
    if (status != NIXL_SUCCESS)
        nixl_exit_on_failure(
            false, std::string(message) + ": " + nixlEnumStrings::statusStr(status), agent);
}
