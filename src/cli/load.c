/* tow load: pulls a checkpoint, or one rank's slice of it, into fresh host memory and times that.
 */
#include "cli/commands.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/parse.h"
#include "cli/load_bar.h"
#include "cli/load_target.h"
#include "cli/options.h"

#include <unistd.h>

static const char usage[] =
    "usage: tow load LOCATION [OPTIONS]\n"
    "\n"
    "Loads a safetensors checkpoint into host memory, and prints the time and the rate.\n"
    "LOCATION is a file, an index or a directory, as a path or as s3://BUCKET/KEY or\n"
    "az://CONTAINER/NAME.\n"
    "\n"
    "  --ranks N        split each tensor into N parts, and load one (default 1)\n"
    "  --rank N         which part, counted from 0 (default 0)\n"
    "  --dimension N    along which to split; a tensor that lacks it is whole (default 0)\n"
    "  --fill-cache     leave the files in the page cache, at a cost in speed\n"
    "  --json           print the result as JSON\n";

enum {
    FRAME_MS = 100 /* between two drawings of the bar */
};

struct options {
    const char *location;
    struct slicing slicing;
    bool fills_cache, json, help;
};

struct result {
    tow_transfer_state state;
    const char *route;
    uint64_t open_ns, total_ns;
};

static tow_status take_option(void *arg, int letter, const char *value)
{
    struct options *options = arg;
    if (letter == 'n')
        return tow_parse_count(value, 1, INT32_MAX, &options->slicing.ranks);
    if (letter == 'r')
        return tow_parse_count(value, 0, INT32_MAX, &options->slicing.rank);
    if (letter == 'd')
        return tow_parse_count(value, 0, TOW_RANK_MAX - 1, &options->slicing.dimension);
    options->fills_cache |= letter == 'f';
    options->json |= letter == 'j';
    options->help |= letter == 'h';
    return TOW_OK;
}

static tow_status parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {{"ranks", required_argument, NULL, 'n'},
                                          {"rank", required_argument, NULL, 'r'},
                                          {"dimension", required_argument, NULL, 'd'},
                                          {"fill-cache", no_argument, NULL, 'f'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {NULL, 0, NULL, 0}};
    *options = (struct options){.slicing.ranks = 1};
    tow_status status = options_parse(argc, argv, known, take_option, options, &options->location);
    if (status != TOW_OK || options->help)
        return status;
    if (!options->location)
        return tow_fail(TOW_ERR_INVALID, "it needs the checkpoint's location");
    if (options->slicing.rank >= options->slicing.ranks)
        return tow_fail(TOW_ERR_INVALID, "--rank must be less than --ranks, which is %lu",
                        options->slicing.ranks);
    return TOW_OK;
}

/* A bar is drawn only on a terminal, so that a log stays clean. */
static tow_status await(tow_transfer *transfer, uint64_t began, tow_transfer_state *state)
{
    bool draws = isatty(STDERR_FILENO);
    tow_status status;
    do {
        if (draws && tow_transfer_progress(transfer, state) == TOW_OK)
            bar_draw(state, tow_now() - began);
    } while ((status = tow_transfer_wait(transfer, NULL, FRAME_MS)) == TOW_PENDING);
    if (draws)
        bar_erase();
    return status == TOW_OK ? tow_transfer_progress(transfer, state) : status;
}

static tow_status pull(tow_tensors *ours, tow_tensors *checkpoint, uint64_t began,
                       struct result *result)
{
    tow_transfer *transfer = NULL;
    tow_transfer_part part = {sizeof(part)};
    tow_status status = tow_transfer_create(TOW_READ, ours, &checkpoint, 1, NULL, &transfer);
    if (status == TOW_OK && (status = tow_transfer_post(transfer)) >= 0)
        status = await(transfer, began, &result->state);
    result->total_ns = tow_now() - began;
    if (status == TOW_OK)
        status = tow_transfer_explain(transfer, 0, &part);
    result->route = part.route;
    tow_transfer_release(transfer);
    return status;
}

static tow_status load(tow_agent *agent, const struct options *options, struct result *result)
{
    tow_checkpoint_options how = {sizeof(how), options->fills_cache};
    tow_tensors *checkpoint = NULL;
    struct target target = {0};
    uint64_t began = tow_now();
    tow_status status = tow_checkpoint_open(agent, options->location, &how, &checkpoint);
    result->open_ns = tow_now() - began;
    if (status == TOW_OK)
        status = target_create(&target, agent, checkpoint, &options->slicing);
    if (status == TOW_OK)
        status = pull(target.set, checkpoint, began, result);
    struct tow_fault fault = tow_fault_of(status);
    target_destroy(&target);
    tow_tensors_destroy(checkpoint);
    return tow_fault_raise(&fault);
}

static tow_status print_result(const struct options *options, const struct result *result)
{
    double seconds = (double)result->total_ns / 1e9, opening = (double)result->open_ns / 1e9;
    double bytes = (double)result->state.bytes;
    struct tow_writer out = {0};
    if (options->json) {
        tow_put_format(&out, "{\"location\": ");
        tow_put_quoted(&out, options->location);
        tow_put_format(&out,
                       ", \"route\": \"%s\", \"tensors\": %zu, \"bytes\": %lu, \"open_seconds\": "
                       "%.6f, \"seconds\": %.6f, \"bytes_per_second\": %.0f}\n",
                       result->route, result->state.tensors, result->state.bytes, opening, seconds,
                       bytes / seconds);
    } else {
        tow_put_format(&out,
                       "Loaded %zu tensors, %.3f GB, in %.3f s: %.2f GB/s. Opening took %.3f s of "
                       "that.\n",
                       result->state.tensors, bytes / 1e9, seconds, bytes / 1e9 / seconds, opening);
    }
    bool done = !out.failed && fputs((const char *)out.data, stdout) >= 0 && fflush(stdout) == 0;
    free(out.data);
    return done ? TOW_OK : tow_fail_errno(TOW_ERR_IO, errno, "cannot print the result");
}

/* An error may quote a file, whose control characters must not reach the terminal. */
static void print_error(void)
{
    fputs("tow load: ", stderr);
    for (const char *at = tow_last_error(); *at; at++)
        fputc((uint8_t)*at < ' ' || *at == 0x7f ? '?' : *at, stderr);
    fputc('\n', stderr);
}

int command_load(int argc, char **argv)
{
    struct options options;
    if (parse_options(argc, argv, &options) != TOW_OK) {
        print_error();
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (options.help)
        return fputs(usage, stdout) < 0;
    unsetenv("AWS_DEFAULT_BUCKET"); /* this agent needs no bucket but the URL's */
    struct result result = {{sizeof(result.state)}};
    tow_agent *agent = NULL;
    tow_status status = tow_agent_create("tow-load", NULL, &agent);
    if (status == TOW_OK)
        status = load(agent, &options, &result);
    if (status == TOW_OK)
        status = print_result(&options, &result);
    if (status != TOW_OK)
        print_error();
    tow_agent_destroy(agent);
    return status != TOW_OK;
}
