/* Text that people type: path modes, every kind of setting as lines of key=value, and AWS profiles.
 * Also the headers of an S3 reply. Nothing here is resolved or opened. */
#include "support/fuzz.h"

#include "agent/settings.h"
#include "backends/azure/config.h"
#include "backends/s3/protocol.h"
#include "backends/s3/s3.h"
#include "base/parse.h"
#include "engines/storage/open_file.h"
#include "exchange/options.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int profile;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char *const seeds[] = {
        "rw,create,direct,sync:/a/file",
        "routes=ring, tcp\nthreads=auto\ntimeout_ms=2 min\ninbox_size=1.5 GiB\ntcp_checksum=Yes",
        "cache_size=inf\ncache_alignment=4K\ncache_overhead=0.5us\nucx_method=rma\nconnections=9",
        "histogram_bounds=0.5, 10;2ms 1s\nadopt=Yes\nmetrics=off",
        "listen=[::1]:8888\netcd_endpoints=https://[::1]:2379, host\netcd_namespace=/a/",
        "etcd_endpoints=host\netcd_user=a:b",
        "bucket=b\nendpoint_override=https://host:9000/p\npart_size=8M\naccess_key=a\nsecret_key=s",
        "[default]\nregion = r\ns3 =\n  addressing_style = path\naws_access_key_id=a # note",
        "[default]\nservices = 'a b'\n[services \"a b\"]\nS3:\n  endpoint_url = http://h ; note",
        "[default]\nrole_arn = r\nsource_profile = b\n[profile b]\ncredential_process = c",
        "bucket=b--usw2-az1--x-s3\nregion=us-west-2",
        "AccountName=a;AccountKey=a2V5;EndpointSuffix=core.windows.net",
        "https://a.blob.core.windows.net/container?sv=1&sig=s",
        "HTTP/1.1 206 Partial\nContent-Range: bytes 0-9/10\nETag: \"e\"\nContent-Length: 10",
        "HTTP/1.1 200 OK\nLast-Modified: Wed, 21 Oct 2015 07:28:00 GMT"};
    for (size_t i = 0; i < TOW_COUNT(seeds); i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
    require(tow_agent_destroy(fuzz_agent("fuzzer", "none")) == TOW_OK);
    require(tow_libcurl_load() == TOW_OK);
    char path[64];
    profile = memfd_create("profile", 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", profile);
    setenv("AWS_SHARED_CREDENTIALS_FILE", path, 1);
    setenv("AWS_CONFIG_FILE", path, 1);
    return 0;
}

static void parse_value(const char *text)
{
    uint64_t number = 0;
    uint16_t port;
    char item[40];
    int flags;
    const char *path = tow_path_mode_parse(text, &flags);
    require(!path || (path > text && path <= text + strlen(text)));
    tow_parse_size(text, &number);
    tow_parse_duration(text, &number);
    require(tow_parse_count(text, 3, 900, &number) != TOW_OK || (number >= 3 && number <= 900));
    tow_parse_host(text, item, sizeof(item), &port);
    for (const char *cursor = text; tow_parse_item(&cursor, item, sizeof(item)) == TOW_OK;)
        require(strlen(item) < sizeof(item));
}

static void apply(const tow_setting *given)
{
    struct tow_agent_settings settings;
    struct tow_options options;
    struct tow_s3_config config;
    if (tow_agent_settings_read(&settings, given) == TOW_OK) {
        require(settings.common.threads >= 1 && settings.common.threads <= TOW_THREADS_MAX);
        require(settings.common.timeout_ns && settings.common.connections);
    }
    tow_agent_settings_free(&settings);
    if (tow_options_read(&options, given) == TOW_OK)
        tow_options_free(&options);
    if (tow_s3_config_read(&config, given) == TOW_OK) {
        require(!strpbrk(config.site.host, "\r\n") && !strpbrk(config.site.path, "\r\n"));
        tow_s3_config_free(&config);
    }
    struct tow_azure_config azure;
    if (tow_azure_config_read(&azure, given) == TOW_OK) {
        require(!strpbrk(azure.account.host, "\r\n") && !strpbrk(azure.account.path, "\r\n"));
        tow_azure_config_free(&azure);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    require(ftruncate(profile, 0) == 0 && pwrite(profile, data, size, 0) == (ssize_t)size);
    char *text = strndup((const char *)data, size), *rest = text;
    const char *endpoint =
        strstr(text, "_endpoint") || strstr(text, "endpoint_url") ? NULL : "host";
    tow_setting given[9] = {{NULL}};
    struct tow_object_reply reply = {0};
    for (size_t i = 0; rest && i + 1 < TOW_COUNT(given); i++) {
        char *value = strsep(&rest, "\n");
        tow_object_reply_add_header(&reply, &tow_s3_dialect.headers, value, strlen(value));
        parse_value(value);
        given[i].key = strsep(&value, "=");
        given[i].value = value;
        parse_value(value ? value : "");
    }
    apply(given);
    /* Finding Amazon's endpoint takes a hundred times as long as all the rest. */
    apply((tow_setting[]){{"bucket", "bucket"}, {"endpoint_override", endpoint}, {NULL}});
    apply((tow_setting[]){{"connection_string", text}, {NULL}});
    apply((tow_setting[]){{"account_url", text}, {NULL}});
    free(text);
    return 0;
}
