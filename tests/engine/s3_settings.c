/* Where the S3 settings come from. Nothing here sends a request. */
#include "support/s3_client.h"

#include "backends/s3/config.h"
#include "base/codec.h"
#include "base/util.h"
#include "engines/objects/text.h"
#include "support/process.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static struct tow_s3_config config;

static int clean(void **state)
{
    s3_clean_environment();
    tow_s3_config_free(&config);
    return setenv("AWS_DEFAULT_BUCKET", "usual", 1);
}

static tow_status load(const tow_setting *settings)
{
    tow_s3_config_free(&config);
    return tow_s3_config_read(&config, settings);
}

static void set_file(const char *variable, const char *bytes, size_t size)
{
    char path[64];
    int fd = memfd_create("profile", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    setenv(variable, path, 1);
}

static void assert_keys(const char *access, const char *secret, const char *token)
{
    assert_string_equal(config.chain.keys.id, access);
    assert_string_equal(config.chain.keys.secret, secret);
    assert_string_equal(config.chain.keys.token ? config.chain.keys.token : "none", token);
}

static void endpoints_are_taken_as_people_type_them(void **state)
{
    const struct {
        const char *endpoint, *scheme, *by_host, *host, *path;
        bool tls;
    } cases[] = {
        {"", "", "", "s3.eu-west-1.amazonaws.com", "/bee", true},
        {"", "HTTP", "true", "bee.s3.eu-west-1.amazonaws.com", "", false},
        {" localhost:9000\n", "http", "", "localhost:9000", "/bee", false},
        {"HTTP://localhost:9000/", "https", "", "localhost:9000", "/bee", false},
        {"https://[::1]:9000/under/here//", "", "0", "[::1]:9000", "/under/here/bee", true},
        {"localhost", "", "ON", "bee.localhost", "", true},
    };
    unsetenv("AWS_ENDPOINT_URL");
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_ok(load(SETTINGS({"endpoint_override", cases[i].endpoint}, {"Bucket", " s3://bee/"},
                                {"scheme", cases[i].scheme},
                                {"use_virtual_addressing", cases[i].by_host})));
        assert_string_equal(config.site.host, cases[i].host);
        assert_string_equal(config.site.path, cases[i].path);
        assert_int_equal(config.site.tls, cases[i].tls);
    }
}

static void a_bad_value_is_named_and_a_secret_is_not(void **state)
{
    const char *cases[][3] = {
        {"bucket", "a/b", "\"a/b\" is not the name of a bucket"},
        {"region", "us east", "region: \"us east\""},
        {"scheme", "ftp", "scheme: \"ftp\""},
        {"endpoint_override", "ftp://localhost", "\"ftp\" is neither"},
        {"endpoint_override", "http://", "the endpoint"},
        {"endpoint_override", "localhost:99999", "the endpoint"},
        {"endpoint_override", "http://me:hush@localhost", "password"},
        {"use_virtual_addressing", "true", "needs a host name"},
        {"use_virtual_addressing", "maybe", "use_virtual_addressing"},
        {"req_checksum", "always", "req_checksum"},
        {"resp_checksum", "never", "resp_checksum"},
        {"part_size", "4M", "between 5 MiB and 5 GiB"},
        {"connections", "0", "connections"},
        {"secret_key", "hush", "lack the access key"},
        {"profile", "nobody", "no profile \"nobody\""},
        {"buckett", "b", "no setting \"buckett\""},
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_fails(load(SETTINGS({cases[i][0], cases[i][1]})), TOW_ERR_INVALID, cases[i][2]);
        assert_null(strstr(tow_last_error(), "hush"));
    }
    assert_fails(load(SETTINGS({"access_key", "a\r\nb: c"}, {"secret_key", "s"})), TOW_ERR_INVALID,
                 "control character");
    assert_fails(load(SETTINGS({"endpoint_override", "localhost"}, {"ca_bundle", "/absent.pem"})),
                 TOW_ERR_INVALID, "/absent.pem");
}

static void keys_come_together_from_the_first_place_that_has_any(void **state)
{
    static const char settings[] = "[default]\nregion=r1\n[profile work]\nregion = r2\n"
                                   "aws_access_key_id=C\naws_secret_access_key=c\n"
                                   "aws_session_token=ct\ns3 =\n  addressing_style = virtual\n"
                                   "  endpoint_url = http://localhost:1\n"
                                   "[profile role]\nrole_arn=arn:x\n";
    static const char credentials[] = "[work]\naws_access_key_id=F\naws_secret_access_key=f\n";
    assert_ok(load(NULL));
    assert_null(config.chain.keys.id);
    unsetenv("AWS_ENDPOINT_URL");
    set_file("AWS_CONFIG_FILE", settings, strlen(settings));
    setenv("AWS_PROFILE", "role", 1);
    assert_fails(load(NULL), TOW_ERR_INVALID, "role_arn has no source_profile");
    setenv("AWS_PROFILE", "work", 1);
    assert_ok(load(NULL));
    assert_keys("C", "c", "ct");
    assert_string_equal(config.region, "r2");
    assert_string_equal(config.site.host, "usual.localhost:1");

    set_file("AWS_SHARED_CREDENTIALS_FILE", credentials, strlen(credentials));
    assert_ok(load(NULL));
    assert_keys("F", "f", "none");
    setenv("AWS_ACCESS_KEY_ID", "E", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "e\n", 1);
    setenv("AWS_SESSION_TOKEN", "et", 1);
    setenv("AWS_REGION", "r3", 1);
    assert_ok(load(NULL));
    assert_keys("E", "e", "et");
    assert_string_equal(config.region, "r3");
    assert_ok(load(SETTINGS({"profile", "work"})));
    assert_keys("F", "f", "none");
    assert_ok(load(SETTINGS({"access_key", "S"}, {"secret_key", "s"})));
    assert_keys("S", "s", "none");
}

static void the_services_of_a_host_have_their_usual_addresses(void **state)
{
    unsetenv("AWS_EC2_METADATA_DISABLED");
    assert_ok(load(NULL));
    assert_int_equal(config.chain.source, TOW_AWS_INSTANCE);
    assert_string_equal(config.chain.server.host, "169.254.169.254");
    setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6", 1);
    assert_ok(load(NULL));
    assert_string_equal(config.chain.server.host, "[fd00:ec2::254]");
    setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://[fd00:ec2::23]/v1/credentials", 1);
    assert_ok(load(NULL));
    assert_string_equal(config.chain.server.host, "[fd00:ec2::23]");
    setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/a?b", 1);
    assert_ok(load(NULL));
    assert_int_equal(config.chain.source, TOW_AWS_CONTAINER);
    assert_string_equal(config.chain.server.host, "169.254.170.2");
    assert_string_equal(config.chain.target, "/v2/a?b");
}

static void a_credentials_file_is_read_as_people_save_it(void **state)
{
    const char *files[] = {
        "\xef\xbb\xbf[default]\r\naws_access_key_id = A\r\naws_secret_access_key = s#/+=\r\n",
        ("# é\n [ default ] ; mine\n\tAWS_ACCESS_KEY_ID: \"A\"  # old\n"
         "aws_secret_access_key='s#/+='\n;aws_session_token=t\n[other]\naws_access_key_id=B"),
        "[default]\naws_access_key_id=A\r\naws_secret_access_key=s#/+=\n\xef\xbb\xbf[b]\nregion=",
        "[default]\r\n\r\naws_access_key_id=A \r\naws_secret_access_key=s#/+=\naws_session_token=",
    };
    for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++) {
        char wide[512] = "\xff\xfe";
        const char *without_mark = files[i] + (i ? 0 : 3);
        for (size_t at = 0; without_mark[at]; at++)
            wide[2 + 2 * at] = without_mark[at];
        set_file("AWS_SHARED_CREDENTIALS_FILE", files[i], strlen(files[i]));
        assert_ok(load(NULL));
        assert_keys("A", "s#/+=", "none");
        set_file("AWS_SHARED_CREDENTIALS_FILE", wide, 2 + 2 * strlen(without_mark));
        assert_fails(load(NULL), TOW_ERR_INVALID, "as UTF-16 does; save it as UTF-8");
    }
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/", 1);
    assert_fails(load(NULL), TOW_ERR_INVALID, "cannot read /");
}

#define NBSP "\xc2\xa0"
#define OURS "endpoint_url = http://localhost:1\n"
#define OTHER "endpoint_url = http://localhost:2\n"
#define AMAZON "s3.us-east-1.amazonaws.com"

/* Leaves the config file as the only source of an endpoint. */
static tow_status load_config(const char *text, const char *profile)
{
    unsetenv("AWS_ENDPOINT_URL");
    setenv("AWS_PROFILE", profile, 1);
    set_file("AWS_CONFIG_FILE", text, strlen(text));
    return load(NULL);
}

static void assert_host(const char *text, const char *profile, const char *host)
{
    assert_ok(load_config(text, profile));
    assert_string_equal(config.site.host, host);
}

static void the_services_section_gives_the_endpoint(void **state)
{
    assert_host("[default]\nservices = x\n[services x]\ns3 =\n  " OURS, "", "localhost:1");
    assert_host("[services x]\ndynamodb =\n  " OTHER "s3 = # ours\n  # here\n"
                "  endpoint_url = http://localhost:1 # there\n"
                "[profile x]\n" OTHER "services = x\n",
                "x", "localhost:1");
    assert_host("[default]\nservices = x\n" OURS "[services x]\nsqs =\n  " OTHER, "",
                "localhost:1");
    assert_host("[default]\n[services x]\ns3 =\n  " OTHER, "", AMAZON);

    assert_ok(load_config("[default]\nservices = x\n[services x]\ns3 =\n  " OTHER, ""));
    setenv("AWS_ENDPOINT_URL", "http://localhost:1", 1);
    assert_ok(load(NULL));
    assert_string_equal(config.site.host, "localhost:1");
}

static void a_config_file_is_read_as_people_type_it(void **state)
{
    const char *cases[][2] = {
        {"[default]\n#" NBSP "note\nendpoint_url\t=  http://localhost:1 \n  # more\n", ""},
        {"[profile  a]\r\nservices=x\r\n[services x]\r\ns3 =\r\n\r\n\t" OURS, "a"},
        {"[default]\nEndpoint_URL: http://localhost:1\n", ""},
        {"[default]\n  region = r\n  " OURS, ""},
        {"[profile 'my wörk']\n" OURS "[profile my]\n" OTHER, "my wörk"},
        {"[plugins]\ns3 =\n  " OTHER "[sso-session a]\n" OTHER "[profile default]\n" OURS, ""},
        {"[default]\n" OTHER "[profile other]\n" OURS "[profile b]\n" OTHER, "other"},
        {"[profile a]\ncredential_process = x\n  --flag\n[default]\n" OURS, ""},
    };
    for (size_t i = 0; i < TOW_COUNT(cases); i++)
        assert_host(cases[i][0], cases[i][1], "localhost:1");
}

static void another_services_endpoint_is_not_taken(void **state)
{
    assert_host("[default]\n" OURS "dynamodb =\n  " OTHER, "", "localhost:1");
    assert_host("[default]\ndynamodb =\n  " OTHER, "", AMAZON);
}

static void a_profile_that_differs_in_case_is_another(void **state)
{
    static const char credentials[] = "[default]\naws_access_key_id=A\naws_secret_access_key=a\n"
                                      "[Default]\naws_access_key_id=B\naws_secret_access_key=b\n";
    set_file("AWS_SHARED_CREDENTIALS_FILE", credentials, strlen(credentials));
    assert_host("[default]\n" OURS "[Default]\n" OTHER, "", "localhost:1");
    assert_keys("A", "a", "none");
    assert_host("[profile Default]\n" OTHER, "Default", "localhost:2");
    assert_keys("B", "b", "none");
}

static void files_that_would_be_misread_are_refused_unless_nothing_needs_them(void **state)
{
    const char *cases[][3] = {
        {OURS, "", "line 1: Property definition seen before any profiles"},
        {"[default]\n" OURS, "absent", "no profile \"absent\""},
        {"", "default", "no profile \"default\""},
        {"[default] " OURS, "", "line 1 has more than its heading"},
        {"[default\n" OURS, "", "line 1"},
        {"[profile a]\nregion = r\ndefault\n" OURS, "", "line 3"},
        {"[default]\n\n# note\nendpoint url = hush\n", "", "line 4"},
        {"[default]\n\xe2\x80\x8b" OURS, "", "line 2"},
        {"[default]\nendpoint_url\xa0= hush\n", "", "line 2"},
        {"[default]\nendpoint_url = hush" NBSP "\n", "", "line 2 holds a no-break space"},
        {"[profile" NBSP "a]\n" OURS, "a", "line 1 holds a no-break space"},
        {"[default]\ns3 =\n" NBSP NBSP OURS, "", "line 3 holds a no-break space"},
        {"[default]\r" OURS, "", "line 1 ends in CR alone"},
        {"[default]\n# note\r" OURS, "", "line 2 ends in CR alone"},
        {"[default]\nservices = 'a b'\n[services 'a b']\ns3 =\n  " OURS, "", "line 3"},
        {"[default]\noutput = json\n  " OURS, "", "line 3 is indented"},
        {"[Default]\n" OURS, "", "line 1: AWS's tools read this profile only from [default]"},
        {"[a]\n" OURS, "a", "only from [profile a]"},
        {"[profile default]\n[default]\n" OURS, "", "both [default] and [profile default]"},
        {"[default]\nservices = y\n[services x]\ns3 =\n  " OURS, "", "no [services y]"},
        {"[default]\nservices = x\n[services x]\ns3 =\n" OURS, "", "must be indented"},
        {"[default]\nservices = x\n[services x]\ns3 =\n  endpoint url = hush\n", "", "line 5"},
    };
    setenv("AWS_ACCESS_KEY_ID", "E", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "e", 1);
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        assert_fails(load_config(cases[i][0], cases[i][1]), TOW_ERR_INVALID, cases[i][2]);
        assert_null(strstr(tow_last_error(), "hush"));
        assert_ok(load(SETTINGS({"endpoint_override", "localhost:3"})));
        assert_string_equal(config.site.host, "localhost:3");
        assert_keys("E", "e", "none");
    }
}

static void a_file_in_the_home_directory_that_cannot_be_read_is_refused(void **state)
{
    char home[] = "/tmp/tow-home-XXXXXX", directory[64], path[80];
    assert_non_null(mkdtemp(home));
    snprintf(directory, sizeof(directory), "%s/.aws", home);
    snprintf(path, sizeof(path), "%s/config", directory);
    setenv("HOME", home, 1);
    unsetenv("AWS_CONFIG_FILE");
    assert_ok(load(NULL));
    assert_true(mkdir(directory, 0700) == 0 && symlink("config", path) == 0);
    tow_status status = load(NULL);
    assert_true(unlink(path) == 0 && rmdir(directory) == 0 && rmdir(home) == 0);
    assert_fails(status, TOW_ERR_INVALID, path);

    setenv("AWS_CONFIG_FILE", "$HOME/config", 1);
    assert_fails(load(NULL), TOW_ERR_INVALID, "cannot read $HOME/config");
}

/* The parser needs about 30 times the size of this file, and nothing else needs 8 times. */
static void a_parser_that_runs_out_of_memory_fails_and_does_not_abort(void **state)
{
    struct tow_writer text = {0};
    tow_put_format(&text, "[default]\n");
    for (int i = 0; i < 200000; i++)
        tow_put_format(&text, "k%d=1\n", i);
    set_file("AWS_CONFIG_FILE", (const char *)text.data, text.size);
    struct rlimit before;
    getrlimit(RLIMIT_DATA, &before);
    uint64_t limit = process_status(getpid(), "VmData") + 8 * text.size;
    setrlimit(RLIMIT_DATA, &(struct rlimit){limit, before.rlim_max});
    tow_status status = load(NULL);
    setrlimit(RLIMIT_DATA, &before);
    assert_fails(status, TOW_ERR_NO_MEMORY, "out of memory");
    assert_null(strstr(tow_last_error(), "/proc")); /* which the steps before the parser name */
    assert_ok(load(NULL));
    free(text.data);
}

static void the_longest_key_fits_with_every_byte_escaped(void **state)
{
    char key[1025] = "";
    memset(key, 0xc3, 1024);
    struct tow_writer out = {0};
    tow_put_escaped(&out, key, true);
    assert_int_equal(strlen(tow_text_of(&out)), 3 * 1024);
    out.size = 0;
    tow_put_escaped(&out, "a/ +~é", true);
    tow_put_escaped(&out, "/", false);
    assert_string_equal(tow_text_of(&out), "a/%20%2B~%C3%A9%2F");
    free(out.data);
}

static void the_settings_are_read_late_and_fixed_by_use(void **state)
{
    tow_agent *agent;
    uint64_t device;
    unsetenv("AWS_DEFAULT_BUCKET");
    setenv("TOW_S3_RETRIES", "many", 1);
    assert_ok(tow_agent_create("late", SETTINGS({"routes", "self"}), &agent));
    assert_fails(tow_storage_configure(agent, "s3", NULL), TOW_ERR_INVALID, "TOW_S3_RETRIES");
    unsetenv("TOW_S3_RETRIES");
    assert_fails(tow_storage_open(agent, TOW_MEM_OBJECT, "key", 0, &device), TOW_ERR_INVALID,
                 "no bucket is set");
    assert_ok(tow_storage_configure(agent, "s3", SETTINGS({"bucket", "one"})));
    assert_ok(tow_storage_configure(agent, "S3", SETTINGS({"bucket", "two"})));
    assert_ok(tow_storage_open(agent, TOW_MEM_OBJECT, "key", 0, &device));
    assert_fails(tow_storage_configure(agent, "s3", SETTINGS({"bucket", "three"})), TOW_ERR_ACTIVE,
                 "has been used");
    assert_ok(tow_agent_destroy(agent));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(endpoints_are_taken_as_people_type_them, clean),
        cmocka_unit_test_setup(a_bad_value_is_named_and_a_secret_is_not, clean),
        cmocka_unit_test_setup(keys_come_together_from_the_first_place_that_has_any, clean),
        cmocka_unit_test_setup(the_services_of_a_host_have_their_usual_addresses, clean),
        cmocka_unit_test_setup(a_credentials_file_is_read_as_people_save_it, clean),
        cmocka_unit_test_setup(the_services_section_gives_the_endpoint, clean),
        cmocka_unit_test_setup(a_config_file_is_read_as_people_type_it, clean),
        cmocka_unit_test_setup(another_services_endpoint_is_not_taken, clean),
        cmocka_unit_test_setup(a_profile_that_differs_in_case_is_another, clean),
        cmocka_unit_test_setup(files_that_would_be_misread_are_refused_unless_nothing_needs_them,
                               clean),
        cmocka_unit_test_setup(a_file_in_the_home_directory_that_cannot_be_read_is_refused, clean),
        cmocka_unit_test_setup(a_parser_that_runs_out_of_memory_fails_and_does_not_abort, clean),
        cmocka_unit_test(the_longest_key_fits_with_every_byte_escaped),
        cmocka_unit_test_setup(the_settings_are_read_late_and_fixed_by_use, clean),
    };
    if (SANITIZED) /* their allocators end the process at a limit */
        cmocka_set_skip_filter("*out_of_memory*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
