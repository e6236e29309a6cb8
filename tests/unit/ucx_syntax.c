/* UCX's lists of devices and transports. */
#include "net/ucx_syntax.h"
#include "support/check.h"

#include "base/util.h"

static void a_list_allows_what_ucx_would(void **state)
{
    static const struct {
        const char *list, *name;
        bool allows;
    } cases[] = {
        {"all", "eth0", true},
        {"^all", "eth0", true},
        {"", "eth0", false},
        {"^", "eth0", true},
        {"eth0", "eth01", false},
        {"eth01", "eth0", false},
        {"ETH0", "eth0", false},
        {" lo ,, eth0;", "eth0", true},
        {"^lo,eth0", "eth0", false},
        {" ^lo,eth0", "eth1", true},
        {"mlx5_1", "mlx5_1:2", true},
        {"mlx5_1", "mlx5_10:1", false},
        {"mlx5_1:1", "mlx5_1:2", false},
        {"^mlx5_1", "mlx5_1:1", false},
        {"mlx5_[2-11]", "mlx5_2:1", true},
        {"mlx5_[2-11]:1", "mlx5_11:1", true},
        {"mlx5_[2-11]:1", "mlx5_1:1", false},
        {"mlx5_[2-11]", "mlx5_12:1", false},
        {"mlx5_0:[1-2]", "mlx5_0:2", true},
        {"ens[1-2]f0", "ens2f0", true},
        {"ens[1-2]f0", "ens2f1", false},
        {"eth[", "eth0", false},
        {"eth[0", "eth0", false},
        {"eth[0-", "eth0", false},
        {"eth[0-1", "eth0", false},
        {"eth[0-1]", "eth", false},
    };
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        if (tow_ucx_list_allows(cases[i].list, cases[i].name) != cases[i].allows)
            fail_msg("\"%s\" is wrong about %s", cases[i].list, cases[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_list_allows_what_ucx_would)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
