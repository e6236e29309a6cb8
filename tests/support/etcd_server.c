#include "support/etcd_server.h"

#include "base/codec.h"
#include "support/relay.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS(...) ((const char *[]){__VA_ARGS__, NULL})

enum {
    WORDS_MAX = 40
};

static size_t append(const char **words, size_t count, const char *const *more)
{
    while (*more)
        words[count++] = *more++;
    words[count] = NULL;
    return count;
}

/* Runs in the server's directory. What does not go to `out` goes to its log. */
static pid_t spawn(const struct etcd *etcd, const char *const *words, int out)
{
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        int log = chdir(etcd->directory) ? -1 : open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
        if (log >= 0 && dup2(out < 0 ? log : out, 1) == 1 && dup2(log, 2) == 2)
            execvp(words[0], (char *const *)words);
        _exit(127);
    }
    assert_true(pid > 0);
    return pid;
}

static bool succeeds(struct etcd *etcd, const char *const *words)
{
    int ends[2], status = -1;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    pid_t pid = spawn(etcd, words, ends[1]);
    close(ends[1]);
    struct tow_writer output = {0};
    char bytes[4096];
    for (ssize_t got; (got = read(ends[0], bytes, sizeof(bytes))) > 0;)
        tow_put(&output, bytes, (size_t)got);
    tow_put_u8(&output, 0);
    close(ends[0]);
    waitpid(pid, &status, 0);
    free(etcd->output.data);
    etcd->output = (tow_bytes){output.data, output.size - 1};
    return status == 0;
}

const char *etcd_host = "127.0.0.1";

static void url_of(char *url, size_t size, bool secure, uint16_t port)
{
    snprintf(url, size, "http%s://%s:%u", secure ? "s" : "", etcd_host, port);
}

static bool control(struct etcd *etcd, const char *const *arguments)
{
    char url[64];
    url_of(url, sizeof(url), etcd->secure, etcd->port);
    const char *words[WORDS_MAX];
    size_t count = append(words, 0, WORDS("etcdctl", "--command-timeout=20s", "--endpoints", url));
    if (etcd->secure)
        count = append(words, count, WORDS("--cacert=ca.pem", "--cert=good.pem", "--key=good.key"));
    append(words, count, arguments);
    etcd->controls++;
    return succeeds(etcd, words);
}

const char *etcd_control(struct etcd *etcd, const char *const *arguments)
{
    assert_true(control(etcd, arguments));
    return etcd->output.data;
}

size_t count_of(tow_bytes text, const char *word)
{
    size_t count = 0;
    const char *at = text.data, *end = at + text.size;
    for (; (at = memmem(at, (size_t)(end - at), word, strlen(word))); at += strlen(word))
        count++;
    return count;
}

size_t etcd_count(struct etcd *etcd, const char *prefix)
{
    etcdctl(etcd, "get", "--prefix", "--keys-only", prefix);
    return count_of(etcd->output, "\n\n");
}

size_t etcd_calls(const struct etcd *etcd, const char *method)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n",
                      name[] = "grpc_server_started_total{";
    int fd = connect_to_port(etcd->port);
    assert_int_equal(write(fd, request, strlen(request)), strlen(request));
    FILE *metrics = fdopen(fd, "r");
    size_t count = 0;
    for (char line[1024]; fgets(line, sizeof(line), metrics);) {
        if (strncmp(line, name, strlen(name)) == 0 && strstr(line, method))
            count += strtoul(strrchr(line, ' '), NULL, 10);
    }
    fclose(metrics);
    return count;
}

static bool serves(void *arg)
{
    struct etcd *etcd = arg;
    if (waitpid(etcd->pid, NULL, WNOHANG) != 0) {
        etcd->pid = 0;
        fail_msg("etcd is not installed or did not start; see %s/log", etcd->directory);
    }
    struct sockaddr_in address = {AF_INET, htons(etcd->port), {inet_addr(etcd_host)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listens = connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
    close(fd);
    return listens && control(etcd, WORDS("get", "ready"));
}

void etcd_start(struct etcd *etcd)
{
    char clients[64], peers[64], cluster[80];
    url_of(clients, sizeof(clients), etcd->secure, etcd->port);
    url_of(peers, sizeof(peers), false, etcd->peer_port);
    snprintf(cluster, sizeof(cluster), "default=%s", peers);
    /* The quick election also lets etcd grant leases as short as a second. */
    const char *words[WORDS_MAX];
    size_t count =
        append(words, 0,
               WORDS("etcd", "--data-dir=data", "--heartbeat-interval=20", "--election-timeout=100",
                     "--listen-client-urls", clients, "--advertise-client-urls", clients,
                     "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
                     "--initial-cluster", cluster));
    if (etcd->secure)
        append(words, count,
               WORDS("--client-cert-auth", "--trusted-ca-file=ca.pem", "--cert-file=good.pem",
                     "--key-file=good.key"));
    etcd->pid = spawn(etcd, words, -1);
    wait_until(serves, etcd);
}

void etcd_kill(struct etcd *etcd)
{
    if (etcd->pid > 0 && kill(etcd->pid, SIGKILL) == 0)
        waitpid(etcd->pid, NULL, 0);
    etcd->pid = 0;
}

void etcd_wipe(struct etcd *etcd)
{
    assert_true(succeeds(etcd, WORDS("rm", "-r", "data")));
}

static void certify(struct etcd *etcd, const char *name, const char *const *more)
{
    char subject[32], key[32], certificate[32];
    snprintf(subject, sizeof(subject), "/CN=%s", name);
    snprintf(key, sizeof(key), "%s.key", name);
    snprintf(certificate, sizeof(certificate), "%s.pem", name);
    const char *words[WORDS_MAX];
    size_t count = append(words, 0,
                          WORDS("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                                "ec_paramgen_curve:P-256", "-subj", subject, "-keyout", key, "-out",
                                certificate));
    append(words, count, more);
    assert_true(succeeds(etcd, words));
}

static int set_up(void **state, bool secure)
{
    struct etcd *etcd = *state = malloc(sizeof(*etcd));
    *etcd =
        (struct etcd){.port = free_port(), .secure = secure, .directory = "/tmp/tow-etcd-XXXXXX"};
    do
        etcd->peer_port = free_port();
    while (etcd->peer_port == etcd->port);
    assert_non_null(mkdtemp(etcd->directory));
    if (secure) {
        certify(etcd, "ca", WORDS("-days", "2"));
        certify(etcd, "stranger", WORDS("-days", "2"));
        certify(
            etcd, "good",
            WORDS("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"));
    }
    etcd_start(etcd);
    char url[64];
    url_of(url, sizeof(url), secure, etcd->port);
    return setenv("NIXL_ETCD_ENDPOINTS", url, 1);
}

int etcd_setup(void **state)
{
    return set_up(state, false);
}

int etcd_setup_secure(void **state)
{
    return set_up(state, true);
}

int etcd_teardown(void **state)
{
    struct etcd *etcd = *state;
    etcd_kill(etcd);
    bool removed = succeeds(etcd, WORDS("rm", "-r", etcd->directory));
    free(etcd->output.data);
    free(etcd);
    return !removed;
}

void etcd_clean_environment(void)
{
    for (const char *const *name =
             WORDS("NIXL_ETCD_ENDPOINTS", "NIXL_ETCD_NAMESPACE", "TOW_ETCD_LEASE", "TOW_ETCD_WAIT",
                   "TOW_ETCD_CACERT", "TOW_ETCD_CERT", "TOW_ETCD_KEY", "TOW_ETCD_USER",
                   "TOW_ETCD_PASSWORD", "NIXL_TCPSTORE_ENDPOINT", "no_proxy", "NO_PROXY");
         *name; name++)
        unsetenv(*name);
    char url[64];
    url_of(url, sizeof(url), false, free_port());
    setenv("http_proxy", url, 1);
    setenv("https_proxy", url, 1);
    setenv("TOW_BIND", "127.0.0.1", 1);
    setenv("ETCDCTL_API", "3", 1);
}
