/* Where the S3 settings come from. Nothing here sends a request. */
#include "support/s3_client.h"

#include "backends/s3/config.h"

#include <stdio.h>
#include <sys/mman.h>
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
    assert_string_equal(config.keys.access, access);
    assert_string_equal(config.keys.secret, secret);
    assert_string_equal(config.keys.token ? config.keys.token : "none", token);
}

static void endpoints_are_taken_as_people_type_them(void **state)
{
    const struct {
        const char *endpoint, *scheme, *by_host, *host, *path;
        bool tls;
    } cases[] = {
        {"", "", "", "s3.eu-west-1.amazonaws.com", "/b", true},
        {"", "HTTP", "true", "b.s3.eu-west-1.amazonaws.com", "", false},
        {" localhost:9000\n", "http", "", "localhost:9000", "/b", false},
        {"HTTP://localhost:9000/", "https", "", "localhost:9000", "/b", false},
        {"https://[::1]:9000/under/here//", "", "0", "[::1]:9000", "/under/here/b", true},
        {"localhost", "", "ON", "b.localhost", "", true},
    };
    unsetenv("AWS_ENDPOINT_URL");
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_ok(load(SETTINGS({"endpoint_override", cases[i].endpoint}, {"Bucket", " s3://b/"},
                                {"scheme", cases[i].scheme},
                                {"use_virtual_addressing", cases[i].by_host})));
        assert_string_equal(config.host, cases[i].host);
        assert_string_equal(config.path, cases[i].path);
        assert_int_equal(config.tls, cases[i].tls);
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
    assert_null(config.keys.access);
    unsetenv("AWS_ENDPOINT_URL");
    set_file("AWS_CONFIG_FILE", settings, strlen(settings));
    setenv("AWS_PROFILE", "role", 1);
    assert_fails(load(NULL), TOW_ERR_UNSUPPORTED, "role_arn");
    setenv("AWS_PROFILE", "work", 1);
    assert_ok(load(NULL));
    assert_keys("C", "c", "ct");
    assert_string_equal(config.region, "r2");
    assert_string_equal(config.host, "usual.localhost:1");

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

static void a_credentials_file_is_read_as_people_save_it(void **state)
{
    const char *files[] = {
        "\xef\xbb\xbf[default]\r\naws_access_key_id = A\r\naws_secret_access_key = s#/+=\r\n",
        ("# é\n [ Default ] ; mine\n\tAWS_ACCESS_KEY_ID: \"A\"  # old\n"
         "aws_secret_access_key='s#/+='\n;aws_session_token=t\n[other]\naws_access_key_id=B"),
        "[profile default]\raws_access_key_id=A\raws_secret_access_key=s#/+=\raws_session_token=",
    };
    for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++) {
        char wide[512] = "\xff\xfe";
        for (size_t at = 0; files[i][at]; at++)
            wide[2 + 2 * at] = files[i][at];
        for (size_t as_wide = 0; as_wide < 2; as_wide++) {
            set_file("AWS_SHARED_CREDENTIALS_FILE", as_wide ? wide : files[i],
                     (strlen(files[i]) + as_wide) << as_wide);
            assert_ok(load(NULL));
            assert_keys("A", "s#/+=", "none");
        }
    }
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/", 1);
    assert_fails(load(NULL), TOW_ERR_INVALID, "cannot read /");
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
        cmocka_unit_test_setup(a_credentials_file_is_read_as_people_save_it, clean),
        cmocka_unit_test_setup(the_settings_are_read_late_and_fixed_by_use, clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
