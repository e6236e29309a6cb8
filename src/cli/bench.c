/* tow bench: its options, its processes and its report. */
#include "cli/commands.h"

#include "base/error.h"
#include "base/os.h"
#include "base/parse.h"
#include "cli/bench_initiator.h"
#include "cli/options.h"

#include <ctype.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: tow bench [OPTIONS]               two processes on this host\n"
    "       tow bench --serve [[ADDRESS:]PORT] wait for another host (port 7471, on TOW_BIND)\n"
    "       tow bench [OPTIONS] --token TOKEN HOST[:PORT]\n"
    "                                         against that host, with the token that it printed\n"
    "\n"
    "  --route LIST       auto (the default), self, map, ring, cma, tcp, or all of those;\n"
    "                     or fabric or ucx; or storage: file, file-direct, s3\n"
    "  --dir DIRECTORY    where a file of the pool's size goes (default: this one)\n"
    "  --gpu              pools on GPU 0, and the route cuda_ipc too. The baseline is one\n"
    "                     cuMemcpyAsync for each block, or else the route on host memory\n"
    "  --op OP            read, write or both (the default)\n"
    "  --blocks N         blocks in a request     (default: 4096 x 32 KiB, then 16384 x 4 KiB)\n"
    "  --block-size SIZE  such as 4096 or 32K     (for storage: 4096 x 128 KiB)\n"
    "  --samples N        samples for each figure (default 15)\n"
    "  --pool SIZE        memory on each side     (default 1 GiB)\n"
    "  --json             one JSON object per line\n"
    "\n"
    "Each sample moves fresh random blocks, checks them, and times a baseline on the same ones:\n"
    "one thread of memcpy, or a plain loop of writev and readv or of pwrite and pread. Figures "
    "are\n"
    "medians. s3 writes the object \"" BENCH_KEY "\" in AWS_DEFAULT_BUCKET and leaves it there.\n";

enum {
    BENCH_PORT = 7471,
    WARM_UPS = 6,
    SAMPLES_MAX = 10000
};

struct options {
    const char *routes, *host, *directory;
    char token[CONTROL_TOKEN_SIZE + 1];
    bool serve, gpu, json, help, ops[2];
    uint64_t blocks, block_size, samples, pool_size;
};

struct row {
    const char *route, *taken, *baseline;
    tow_direction direction;
    uint64_t blocks, block_size;
    double gbps, baseline_gbps;
    bool verified;
};

static tow_status parse_ops(const char *text, bool *ops)
{
    bool both = tow_word_in(text, "both all read,write write,read");
    ops[TOW_READ] = both || tow_word_in(text, "read");
    ops[TOW_WRITE] = both || tow_word_in(text, "write");
    if (!ops[TOW_READ] && !ops[TOW_WRITE])
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not read, write or both", text);
    return TOW_OK;
}

static tow_status parse_amount(const char *text, uint64_t *value)
{
    tow_status status = tow_parse_size(text, value);
    return status == TOW_OK && *value == 0 ? tow_fail(TOW_ERR_INVALID, "it cannot be 0") : status;
}

static tow_status apply_option(void *into, int letter, const char *value)
{
    struct options *options = into;
    switch (letter) {
    case 'r':
        options->routes = value;
        return TOW_OK;
    case 'd':
        options->directory = value;
        return TOW_OK;
    case 't':
        return control_token_parse(value, options->token);
    case 'o':
        return parse_ops(value, options->ops);
    case 'n':
        return parse_amount(value, &options->blocks);
    case 'b':
        return parse_amount(value, &options->block_size);
    case 'p':
        return parse_amount(value, &options->pool_size);
    case 'k':
        return tow_parse_count(value, 1, SAMPLES_MAX, &options->samples);
    default:
        options->host = value ? value : options->host;
        options->serve |= letter == 's';
        options->gpu |= letter == 'g';
        options->json |= letter == 'j';
        options->help |= letter == 'h';
        return TOW_OK;
    }
}

static tow_status parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {{"route", required_argument, NULL, 'r'},
                                          {"op", required_argument, NULL, 'o'},
                                          {"blocks", required_argument, NULL, 'n'},
                                          {"block-size", required_argument, NULL, 'b'},
                                          {"samples", required_argument, NULL, 'k'},
                                          {"pool", required_argument, NULL, 'p'},
                                          {"serve", optional_argument, NULL, 's'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"gpu", no_argument, NULL, 'g'},
                                          {"dir", required_argument, NULL, 'd'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"token", required_argument, NULL, 't'},
                                          {NULL, 0, NULL, 0}};
    *options = (struct options){.routes = "auto",
                                .directory = ".",
                                .ops = {true, true},
                                .samples = 15,
                                .pool_size = 1024 * TOW_MIB};
    if (options_parse(argc, argv, known, apply_option, options, &options->host) != TOW_OK)
        return TOW_ERR_INVALID;
    if (options->host && !options->serve && !options->help && !*options->token)
        return tow_fail(TOW_ERR_INVALID, "give --token, with what `tow bench --serve` printed");
    return TOW_OK;
}

static int compare(const void *a, const void *b)
{
    return tow_compare({*(const uint64_t *)a, *(const uint64_t *)b});
}

static double median_rate(uint64_t *ns, size_t count, uint64_t bytes)
{
    qsort(ns, count, sizeof(*ns), compare);
    uint64_t twice_median = ns[count / 2] + ns[(count - 1) / 2];
    return 2.0 * (double)bytes / (double)twice_median;
}

static tow_status measure(struct initiator *initiator, uint64_t samples, struct row *row)
{
    static uint64_t ns[SAMPLES_MAX], baseline_ns[SAMPLES_MAX];
    bool terminal = isatty(STDERR_FILENO);
    int64_t lead = 0; /* a majority vote on the route taken */
    row->verified = true;
    for (uint64_t i = 0; i < WARM_UPS + samples; i++) {
        if (terminal)
            fprintf(stderr, "\r  %s: sample %lu of %lu ", row->route, i + 1, WARM_UPS + samples);
        struct sample sample = {0};
        tow_status status =
            initiator_sample(initiator, row->direction, row->blocks, row->block_size, &sample);
        if (terminal)
            fputs("\r\033[K", stderr);
        if (status != TOW_OK)
            return status;
        row->verified &= sample.right;
        if (i < WARM_UPS)
            continue;
        ns[i - WARM_UPS] = sample.ns;
        baseline_ns[i - WARM_UPS] = sample.baseline_ns;
        row->baseline = sample.baseline;
        row->taken = lead ? row->taken : sample.route;
        lead += row->taken == sample.route ? 1 : -1;
    }
    row->gbps = median_rate(ns, samples, row->blocks * row->block_size);
    row->baseline_gbps = median_rate(baseline_ns, samples, row->blocks * row->block_size);
    return TOW_OK;
}

static void print_row(const struct row *row, bool json)
{
    static bool headed;
    const char *op = row->direction == TOW_READ ? "read" : "write";
    double ratio = row->gbps / row->baseline_gbps;
    if (json) {
        printf(
            "{\"route\": \"%s\", \"taken\": \"%s\", \"op\": \"%s\", \"blocks\": %lu, "
            "\"block_size\": %lu, \"gbps\": %.4g, \"baseline\": \"%s\", \"baseline_gbps\": %.4g, "
            "\"ratio\": %.3f, \"verified\": %s}\n",
            row->route, row->taken, op, row->blocks, row->block_size, row->gbps, row->baseline,
            row->baseline_gbps, ratio, row->verified ? "true" : "false");
        return;
    }
    if (!headed)
        printf("%-12s %-6s %-18s %7s  %-14s %6s  %s\n", "route", "op", "blocks", "GB/s",
               "baseline GB/s", "ratio", "bytes");
    headed = true;
    char route[80], shape[48];
    bool kib = row->block_size % TOW_KIB == 0;
    if (strncmp(row->route, row->taken, strlen(row->taken)) == 0)
        tow_text_copy(route, sizeof(route), row->route);
    else
        snprintf(route, sizeof(route), "%s (%s)", row->route, row->taken);
    snprintf(shape, sizeof(shape), "%lu x %lu %s", row->blocks,
             kib ? row->block_size / TOW_KIB : row->block_size, kib ? "KiB" : "B");
    printf("%-12s %-6s %-18s %7.2f  %6.2f %-7s %6.2f  %s\n", route, op, shape, row->gbps,
           row->baseline_gbps, row->baseline, ratio, row->verified ? "verified" : "WRONG");
}

static tow_status run_route(struct initiator *initiator, const struct options *options,
                            const char *route)
{
    bool storage = tow_word_in(route, STORAGE_ROUTES);
    uint64_t shapes[2][2] = {{4096, (storage ? 128 : 32) * TOW_KIB}, {16384, 4 * TOW_KIB}};
    size_t shape_count = storage || options->blocks || options->block_size ? 1 : 2;
    shapes[0][0] = options->blocks ? options->blocks : shapes[0][0];
    shapes[0][1] = options->block_size ? options->block_size : shapes[0][1];
    struct picks trial; /* refuse an impossible shape before filling any pool */
    tow_status status = picks_create(&trial, options->pool_size, shapes[0][0], shapes[0][1], 0);
    picks_destroy(&trial);
    if (status == TOW_OK && strcmp(route, "file-direct") == 0 &&
        (shapes[0][1] | options->pool_size) % 4096)
        status =
            tow_fail(TOW_ERR_INVALID, "the plain loop on file-direct needs multiples of 4 KiB");
    if (status == TOW_OK && !options->json && !isatty(STDOUT_FILENO))
        fprintf(stderr, "measuring %s\n", route);
    if (status == TOW_OK)
        status = initiator_start(initiator, route);
    for (size_t i = 0; status == TOW_OK && i < 2 * shape_count; i++) {
        struct row row = {.route = route,
                          .direction = i % 2 ? TOW_WRITE : TOW_READ,
                          .blocks = shapes[i / 2][0],
                          .block_size = shapes[i / 2][1]};
        if (!options->ops[row.direction])
            continue;
        status = measure(initiator, options->samples, &row);
        if (status != TOW_OK)
            break;
        print_row(&row, options->json);
        fflush(stdout);
        if (!row.verified)
            status = tow_fail(TOW_ERR_IO, "the bytes that arrived are wrong");
    }
    return status;
}

/* With "all", a route that is off here is reported and left out. */
static tow_status run_routes(const struct options *options, int fd)
{
    struct initiator initiator = {.fd = fd,
                                  .pool_size = options->pool_size,
                                  .directory = options->directory,
                                  .gpu = options->gpu};
    bool all = tow_word_in(options->routes, "all");
    const char *rest = !all            ? options->routes
                       : options->host ? "tcp"
                       : options->gpu  ? "self cuda_ipc ring tcp"
                                       : "map self ring cma tcp";
    char route[32];
    tow_status status;
    while ((status = tow_parse_item(&rest, route, sizeof(route))) == TOW_OK) {
        for (char *letter = route; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        status = run_route(&initiator, options, route);
        if (status == TOW_ERR_NO_ROUTE && all)
            fprintf(stderr, "%s is off: %s\n", route, tow_last_error());
        else if (status != TOW_OK)
            break;
    }
    struct tow_fault fault = tow_fault_of(status);
    initiator_stop(&initiator);
    return tow_fault_raise(&fault);
}

static tow_status start_local_target(int *fd, pid_t *child)
{
    int listener = -1, accepted = -1;
    uint16_t port = 0;
    setenv("TOW_BIND", "127.0.0.1", 0); /* nothing here needs another interface */
    tow_status status = control_listen("127.0.0.1", &port, &listener);
    if (status == TOW_OK)
        status = control_connect("bench", "127.0.0.1", port, fd);
    if (status == TOW_OK)
        status = control_accept(listener, &accepted);
    tow_close(&listener);
    if (status == TOW_OK && (*child = fork()) < 0)
        status = tow_fail_errno(TOW_ERR_IO, errno, "cannot start the target");
    if (status == TOW_OK && *child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        control_serve(accepted);
        _exit(0);
    }
    tow_close(&accepted);
    return status;
}

int command_bench(int argc, char **argv)
{
    struct options options;
    if (parse_options(argc, argv, &options) != TOW_OK) {
        fprintf(stderr, "tow bench: %s (see tow bench --help)\n", tow_last_error());
        return EXIT_USAGE;
    }
    if (options.help)
        return fputs(usage, stdout) < 0;
    signal(SIGPIPE, SIG_IGN);
    int fd = -1;
    pid_t child = -1;
    tow_status status;
    if (options.serve)
        status = control_admit_clients("bench", options.host, BENCH_PORT, control_serve);
    else if (options.host)
        status = control_connect("bench", options.host, BENCH_PORT, &fd);
    else
        status = start_local_target(&fd, &child);
    if (status == TOW_OK && options.host)
        status = control_token_give(fd, options.token);
    if (status == TOW_OK)
        status = run_routes(&options, fd);
    if (status != TOW_OK)
        fprintf(stderr, "tow bench: %s\n", tow_last_error());
    tow_close(&fd);
    if (child > 0)
        waitpid(child, NULL, 0);
    return status != TOW_OK;
}
