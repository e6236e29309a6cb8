#include "cli/load_bar.h"

#include "base/util.h"

#include <sys/ioctl.h>
#include <unistd.h>

enum {
    CELLS = 24
};

void bar_draw(const tow_transfer_state *state, uint64_t elapsed_ns)
{
    double moved = (double)state->moved_bytes, all = (double)tow_max(state->bytes, 1);
    char cells[CELLS + 1] = "", line[160];
    memset(cells, '-', CELLS);
    memset(cells, '#', (size_t)(moved / all * CELLS));
    snprintf(line, sizeof(line), "%3.0f%% [%s] %.2f of %.2f GB, %.2f GB/s, %zu of %zu tensors",
             100 * moved / all, cells, moved / 1e9, all / 1e9,
             moved / (double)tow_max(elapsed_ns, 1), state->arrived, state->tensors);
    /* A line that wraps could not be drawn over. */
    struct winsize screen = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &screen);
    fprintf(stderr, "\r%.*s\033[K", screen.ws_col ? screen.ws_col - 1 : 79, line);
}

void bar_erase(void)
{
    fputs("\r\033[K", stderr);
}
