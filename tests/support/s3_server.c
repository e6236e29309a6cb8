#include "support/s3_server.h"

#include "engines/objects/digest.h"
#include "net/libcurl.h"
#include "support/relay.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS(...) ((const char *[]){__VA_ARGS__, NULL})

void s3_clean_environment(void)
{
    for (size_t i = 0; environ[i];) {
        char *name = strndup(environ[i], strcspn(environ[i], "="));
        if (strncmp(name, "AWS_", 4) == 0 || strncmp(name, "TOW_S3_", 7) == 0 ||
            strstr(name, "AZURE_") || strcasecmp(name, "no_proxy") == 0)
            unsetenv(name);
        else
            i++;
        free(name);
    }
    const char *closed = "http://127.0.0.1:1";
    setenv("AWS_ENDPOINT_URL", closed, 1);
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", closed, 1);
    setenv("http_proxy", closed, 1);
    setenv("https_proxy", closed, 1);
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    setenv("TOW_BIND", "127.0.0.1", 1);
}

static const char *program(void)
{
    return getenv("TOWLINE_TEST_MINIO") ? getenv("TOWLINE_TEST_MINIO") : S3_TOOLS "/bin/minio";
}

/* Runs in the server's directory, with its output in the log there. */
static pid_t spawn(const struct s3_server *server, const char *const *words)
{
    const char *const *variables =
        WORDS("HOME=.", "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
              "MINIO_DOMAIN=localhost", ("MINIO_ROOT_USER=" S3_ACCESS_KEY),
              ("MINIO_ROOT_PASSWORD=" S3_SECRET_KEY));
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        int log = chdir(server->directory) ? -1 : open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
        if (log >= 0 && dup2(log, 1) == 1 && dup2(log, 2) == 2)
            execvpe(words[0], (char *const *)words, (char *const *)variables);
        _exit(127);
    }
    assert_true(pid > 0);
    return pid;
}

static bool succeeds(const struct s3_server *server, const char *const *words)
{
    int status = -1;
    waitpid(spawn(server, words), &status, 0);
    return status == 0;
}

static void run_program(const struct s3_server *server, const char *const *words)
{
    assert_true(succeeds(server, words));
}

static size_t keep(char *bytes, size_t one, size_t size, void *out)
{
    tow_put(out, bytes, size);
    return size;
}

static size_t keep_status(char *bytes, size_t one, size_t size, void *status)
{
    if (size > 12 && strncmp(bytes, "HTTP/1.1 ", 9) == 0)
        *(long *)status = strtol(bytes + 9, NULL, 10);
    return size;
}

/* Returns the status, or 0 if there was no reply. */
static long ask(const struct s3_server *server, const char *method, const char *key, tow_bytes body,
                tow_bytes *reply)
{
    char url[512], hash[TOW_OBJECT_HASH_TEXT], header[128], scope[64], keys[128];
    if (server->signature)
        snprintf(url, sizeof(url), "%s/" AZURITE_ACCOUNT "/" S3_BUCKET "%s%s?%s%s", server->url,
                 *key ? "/" : "", key, *key ? "" : "restype=container&", server->signature);
    else
        snprintf(url, sizeof(url), "%s/" S3_BUCKET "/%s", server->url, key);
    assert_true(tow_object_hash(body.data, body.size, hash));
    snprintf(header, sizeof(header), "x-amz-content-sha256: %s", hash);
    struct curl_slist *headers =
        tow_curl.slist_append(NULL, server->signature ? "x-ms-blob-type: BlockBlob" : header);
    headers = tow_curl.slist_append(headers, "Content-Type: application/octet-stream");
    struct tow_writer out = {0};
    long status = 0;
    CURL *easy = tow_curl.easy_init();
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    set(easy, CURLOPT_URL, url);
    set(easy, CURLOPT_PROXY, "");
    set(easy, CURLOPT_NOSIGNAL, 1L);
    set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set(easy, CURLOPT_TIMEOUT_MS, (long)PATIENCE_MS);
    set(easy, CURLOPT_CUSTOMREQUEST, method);
    set(easy, CURLOPT_HTTPHEADER, headers);
    if (!server->signature) {
        snprintf(scope, sizeof(scope), "aws:amz:%s:s3", server->region);
        snprintf(keys, sizeof(keys), "%s:%s", server->access_key, server->secret_key);
        set(easy, CURLOPT_AWS_SIGV4, scope);
        set(easy, CURLOPT_USERPWD, keys);
    }
    set(easy, CURLOPT_WRITEFUNCTION, keep);
    set(easy, CURLOPT_WRITEDATA, &out);
    set(easy, CURLOPT_HEADERFUNCTION, keep_status);
    set(easy, CURLOPT_HEADERDATA, &status);
    if (*server->certificate)
        set(easy, CURLOPT_CAINFO, server->certificate);
    if (body.data) {
        set(easy, CURLOPT_POSTFIELDSIZE, (long)body.size);
        set(easy, CURLOPT_POSTFIELDS, body.data);
    }
    CURLM *multi = tow_curl.multi_init();
    tow_curl.multi_add_handle(multi, easy);
    for (int running; tow_curl.multi_perform(multi, &running) == CURLM_OK && running;)
        tow_curl.multi_wait(multi, NULL, 0, 100, NULL);
    tow_curl.multi_remove_handle(multi, easy);
    tow_curl.multi_cleanup(multi);
    tow_curl.easy_cleanup(easy);
    tow_curl.slist_free_all(headers);
    tow_put_u8(&out, 0);
    if (reply && status == 200)
        *reply = (tow_bytes){out.data, out.size - 1};
    else
        free(out.data);
    return status;
}

static bool makes_bucket(void *arg)
{
    struct s3_server *server = arg;
    if (waitpid(server->pid, NULL, WNOHANG) != 0) {
        server->pid = 0;
        fail_msg(
            "the server is missing (run `make s3-tools azure-tools`) or did not start; see %s/log",
            server->directory);
    }
    usleep(20000);
    return ask(server, "PUT", "", (tow_bytes){"", 0}, NULL) / 100 == 2;
}

/* Returns the server's host and port. */
static const char *prepare(struct s3_server *server, bool secure)
{
    assert_ok(tow_libcurl_load());
    *server = (struct s3_server){.port = free_port(),
                                 .directory = "/tmp/tow-s3-XXXXXX",
                                 .access_key = S3_ACCESS_KEY,
                                 .secret_key = S3_SECRET_KEY,
                                 .region = "us-east-1"};
    assert_non_null(mkdtemp(server->directory));
    snprintf(server->url, sizeof(server->url), "http%s://127.0.0.1:%u", secure ? "s" : "",
             server->port);
    return strrchr(server->url, '/') + 1;
}

void s3_start(struct s3_server *server, bool secure)
{
    const char *address = prepare(server, secure);
    if (secure) {
        snprintf(server->certificate, sizeof(server->certificate), "%s/public.crt",
                 server->directory);
        run_program(server, WORDS("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                                  "ec_paramgen_curve:P-256", "-subj", "/CN=server", "-keyout",
                                  "private.key", "-out", "public.crt", "-days", "2", "-addext",
                                  ("subjectAltName=IP:127.0.0.1,DNS:" S3_BUCKET ".localhost")));
    }
    server->pid = spawn(server, WORDS(program(), "server", "--quiet", "--certs-dir",
                                      server->directory, "--address", address, "data"));
    wait_until(makes_bucket, server);
}

#define GARAGE(...) WORDS((S3_TOOLS "/bin/garage"), "--config", "garage.toml", __VA_ARGS__)

static bool garage_answers(void *server)
{
    usleep(20000);
    return succeeds(server, GARAGE("status"));
}

void s3_start_garage(struct s3_server *server)
{
    const char *address = prepare(server, false);
    server->access_key = "GK0123456789abcdef01234567";
    server->secret_key = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    server->region = "garage";
    char path[96];
    snprintf(path, sizeof(path), "%s/garage.toml", server->directory);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    unsigned peers = free_port();
    fprintf(file,
            "metadata_dir = 'meta'\ndata_dir = 'data'\nreplication_factor = 1\n"
            "compression_level = 'none'\nrpc_secret = '%s'\nrpc_bind_addr = '127.0.0.1:%u'\n"
            "rpc_public_addr = '127.0.0.1:%u'\n[s3_api]\ns3_region = '%s'\napi_bind_addr = '%s'\n",
            server->secret_key, peers, peers, server->region, address);
    fclose(file);
    server->pid = spawn(server, GARAGE("server"));
    wait_until(garage_answers, server);
    run_program(server, GARAGE("layout", "assign", "--zone", "here", "--capacity", "10G", ""));
    run_program(server, GARAGE("layout", "apply", "--version", "1"));
    run_program(server, GARAGE("key", "import", "--yes", server->access_key, server->secret_key));
    run_program(server, GARAGE("key", "allow", "--create-bucket", server->access_key));
    wait_until(makes_bucket, server);
}

void s3_start_azurite(struct s3_server *server)
{
    const char *port = strchr(prepare(server, false), ':') + 1;
    /* Azure's own library made this from the emulator's key. */
    server->signature = "se=2099-01-01T00%3A00%3A00Z&sp=rwdlc&sv=2026-10-06&ss=b&srt=sco&"
                        "sig=7sVbVSR1WZEUo/FmnT%2BzAHfrmvtZlJBuW21kYQW45VU%3D";
    server->pid = spawn(server, WORDS((AZURE_TOOLS "/bin/node"), (AZURE_TOOLS "/bin/azurite-blob"),
                                      "--silent", "--disableTelemetry", "--inMemoryPersistence",
                                      "--blobHost", "127.0.0.1", "--blobPort", port));
    wait_until(makes_bucket, server);
}

void s3_stop(struct s3_server *server)
{
    if (server->pid > 0 && kill(server->pid, SIGKILL) == 0)
        waitpid(server->pid, NULL, 0);
    server->pid = 0;
    run_program(server, WORDS("rm", "-r", server->directory));
}

static tow_status configure_azure(const char *url, tow_agent *agent, const tow_setting *more)
{
    char connection[256];
    tow_setting settings[16] = {
        {"connection_string", connection}, {"container_name", S3_BUCKET}, {"part_size", "5 MiB"}};
    for (size_t i = 3; more && more->key; more++) {
        if (strcmp(more->key, "endpoint_override") == 0)
            url = more->value;
        else
            settings[i++] = *more;
    }
    snprintf(connection, sizeof(connection),
             "AccountName=" AZURITE_ACCOUNT ";AccountKey=" AZURITE_KEY
             ";BlobEndpoint=%s/" AZURITE_ACCOUNT,
             url);
    return tow_storage_configure(agent, "azure", settings);
}

tow_status s3_configure(const struct s3_server *server, tow_agent *agent, const tow_setting *more)
{
    if (server->signature)
        return configure_azure(server->url, agent, more);
    tow_setting settings[16] = {{"endpoint_override", server->url},
                                {"bucket", S3_BUCKET},
                                {"access_key", server->access_key},
                                {"secret_key", server->secret_key},
                                {"part_size", "5 MiB"}};
    for (size_t i = 5; more && more->key; i++)
        settings[i] = *more++;
    return tow_storage_configure(agent, "s3", settings);
}

void s3_put(const struct s3_server *server, const char *key, const void *bytes, size_t size)
{
    assert_int_equal(ask(server, "PUT", key, (tow_bytes){(void *)bytes, size}, NULL) / 100, 2);
}

void s3_open_to_all(const struct s3_server *server)
{
    static char policy[] = "{\"Version\": \"2012-10-17\", \"Statement\": [{\"Effect\": \"Allow\", "
                           "\"Principal\": \"*\", \"Action\": \"s3:*\", "
                           "\"Resource\": \"arn:aws:s3:::" S3_BUCKET "/public*\"}]}";
    assert_int_equal(ask(server, "PUT", "?policy=", (tow_bytes){policy, strlen(policy)}, NULL),
                     204);
}

void s3_remove(const struct s3_server *server, const char *key)
{
    assert_int_equal(ask(server, "DELETE", key, (tow_bytes){0}, NULL) / 100, 2);
}

tow_bytes s3_get(const struct s3_server *server, const char *key)
{
    tow_bytes bytes = {0};
    long status = ask(server, "GET", key, bytes, &bytes);
    assert_true(status == 200 || status == 404);
    return bytes;
}

bool s3_has(const struct s3_server *server, const char *key)
{
    char path[2048];
    snprintf(path, sizeof(path), "%s/data/" S3_BUCKET "/%s/xl.meta", server->directory, key);
    return access(path, F_OK) == 0;
}

size_t s3_open_uploads(const struct s3_server *server)
{
    char pattern[128];
    glob_t found = {0};
    snprintf(pattern, sizeof(pattern), "%s/data/.minio.sys/multipart/*/*/xl.meta",
             server->directory);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}
