/* tow check: its options, and the order of its tests. */
#include "cli/commands.h"

#include "base/error.h"
#include "cli/check.h"
#include "cli/check/host.h"
#include "cli/check/servers.h"
#include "cli/check/survey.h"
#include "cli/options.h"

static const char usage[] =
    "usage: tow check [OPTIONS]                test this host\n"
    "       tow check --serve [[ADDRESS:]PORT] wait for another host (port 7472, on TOW_BIND)\n"
    "       tow check [--json] --token TOKEN HOST[:PORT]\n"
    "                                          test the path to that host, with its token\n"
    "\n"
    "  --dir DIRECTORY   where to test files, with 32 MiB (default: TMPDIR, or /tmp)\n"
    "  --s3-object KEY   read this object, and first write it if it is missing. It stays in the\n"
    "                    bucket. Without this option, nothing is written to S3\n"
    "  --json            print one JSON object\n"
    "\n"
    "Run it as the deployment's user, in its container and with its variables. It ends within\n"
    "30 s. The exit status is 1 if something that is configured is broken, and otherwise 0.\n";

enum {
    ALL_TESTS_S = 26
};

struct options {
    const char *host, *directory, *object;
    char token[CONTROL_TOKEN_SIZE + 1];
    bool serve, json, help;
};

static tow_status apply_option(void *into, int letter, const char *value)
{
    struct options *options = into;
    if (value && !*value)
        return tow_fail(TOW_ERR_INVALID, "it is empty");
    options->directory = letter == 'd' ? value : options->directory;
    options->object = letter == 'o' ? value : options->object;
    options->host = letter == 's' ? value : options->host;
    options->serve |= letter == 's';
    options->json |= letter == 'j';
    options->help |= letter == 'h';
    return letter == 't' ? control_token_parse(value, options->token) : TOW_OK;
}

static tow_status check_options(const struct options *options)
{
    if (options->serve && (options->json || *options->token))
        return tow_fail(TOW_ERR_INVALID, "--serve takes neither --json nor --token");
    if ((options->serve || options->host) && (options->directory || options->object))
        return tow_fail(TOW_ERR_INVALID, "--dir and --s3-object are for the test of this host");
    if (options->host && !options->serve && !*options->token)
        return tow_fail(TOW_ERR_INVALID, "give --token, with what `tow check --serve` printed");
    if (*options->token && !options->host)
        return tow_fail(TOW_ERR_INVALID, "name the host that printed the token");
    return TOW_OK;
}

static tow_status parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {{"dir", required_argument, NULL, 'd'},
                                          {"s3-object", required_argument, NULL, 'o'},
                                          {"serve", optional_argument, NULL, 's'},
                                          {"token", required_argument, NULL, 't'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {NULL, 0, NULL, 0}};
    tow_status status = options_parse(argc, argv, known, apply_option, options, &options->host);
    return status == TOW_OK && !options->help ? check_options(options) : status;
}

static void check_this_host(const struct options *options)
{
    struct probe servers[] = {store_probe(), s3_probe(options->object), azure_probe()};
    check_limits();
    check_kernel();
    check_rdma();
    if (!survey->has_agent)
        return;
    for (size_t i = 0; i < TOW_COUNT(servers); i++)
        probe_start(&servers[i]);
    check_host_routes();
    check_gpu_routes();
    check_files(options->directory);
    for (size_t i = 0; i < TOW_COUNT(servers); i++)
        probe_finish(&servers[i]);
}

int command_check(int argc, char **argv)
{
    struct options options = {0};
    if (parse_options(argc, argv, &options) != TOW_OK) {
        fprintf(stderr, "tow check: %s (see tow check --help)\n", tow_last_error());
        return EXIT_USAGE;
    }
    if (options.help)
        return fputs(usage, stdout) < 0;
    probes_allow(ALL_TESTS_S);
    report_begin(options.json);
    if (!survey_take()) {
        perror("tow check");
        return 1;
    }
    if (options.serve && survey->has_agent) {
        check_serve(options.host);
        fprintf(stderr, "tow check: %s\n", tow_last_error());
        return 1;
    }
    if (!options.serve && !options.host)
        check_this_host(&options);
    else if (survey->has_agent)
        check_path(options.host, options.token);
    return !report_end() || report_has_failure();
}
