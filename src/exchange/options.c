#include "exchange/options.h"

#include "base/error.h"
#include "base/parse.h"
#include "base/settings.h"

#include <arpa/inet.h>
#include <strings.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

enum {
    ETCD_PORT = 2379,
    TCPSTORE_PORT = 29500
};

static tow_status read_path(const char *text, void *field)
{
    /* The text is left out in case it is the key itself. */
    if (access(text, R_OK) != 0)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "cannot read the file that it names");
    return tow_setting_text(text, field);
}

static tow_status read_lease(const char *text, void *field)
{
    return tow_setting_span(text, 1000, field);
}

static tow_status read_wait(const char *text, void *field)
{
    return tow_setting_span(text, 0, field);
}

#define FIELD(name) offsetof(struct tow_options, name)

static const struct tow_known_setting known[] = {
    /* No variable, since every agent of the process would then ask for the same port. */
    {"listen", NULL, tow_setting_text, FIELD(listen)},
    {"bind", "TOW_BIND", tow_setting_text, FIELD(bind)},
    {"discovery_timeout", "TOW_DISCOVERY_TIMEOUT", tow_setting_timeout, FIELD(timeout_ns)},
    {"etcd_endpoints", "NIXL_ETCD_ENDPOINTS", tow_setting_text, FIELD(etcd)},
    {"etcd_namespace", "NIXL_ETCD_NAMESPACE", tow_setting_text, FIELD(space)},
    {"etcd_lease", "TOW_ETCD_LEASE", read_lease, FIELD(lease_ns)},
    {"etcd_wait", "TOW_ETCD_WAIT", read_wait, FIELD(wait_ns)},
    {"etcd_cacert", "TOW_ETCD_CACERT", read_path, FIELD(ca_file)},
    {"etcd_cert", "TOW_ETCD_CERT", read_path, FIELD(cert_file)},
    {"etcd_key", "TOW_ETCD_KEY", read_path, FIELD(key_file)},
    {"etcd_user", "TOW_ETCD_USER", tow_setting_text, FIELD(user)},
    {"etcd_password", "TOW_ETCD_PASSWORD", tow_setting_text, FIELD(password)},
    /* Kept as text, since NIXL ignores a bad timeout while there is no endpoint. */
    {"tcpstore_endpoint", "NIXL_TCPSTORE_ENDPOINT", tow_setting_text, FIELD(tcpstore.endpoint)},
    {"tcpstore_timeout", "NIXL_TCPSTORE_TIMEOUT_MS", tow_setting_text, FIELD(tcpstore.timeout)},
    {"tcpstore_op_timeout", "NIXL_TCPSTORE_OP_TIMEOUT_MS", tow_setting_text,
     FIELD(tcpstore.op_timeout)},
};

static tow_status parse_endpoint(char *item, bool secure, char *url)
{
    char *rest = item, *separator = strstr(item, "://"), host[256];
    if (separator) {
        *separator = '\0';
        if (!tow_word_in(item, "http https"))
            return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither http nor https", item);
        secure = tow_word_in(item, "https");
        rest = separator + strlen("://");
    }
    size_t length = strcspn(rest, "/?#");
    if (length == 0 || rest[length + strspn(rest + length, "/")])
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a host with an optional port", rest);
    rest[length] = '\0';
    uint16_t port = ETCD_PORT;
    tow_status status = tow_parse_host(rest, host, sizeof(host), &port);
    if (status != TOW_OK)
        return status;
    if (!*host)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" has no host", rest);
    bool v6 = strchr(host, ':');
    snprintf(url, TOW_ENDPOINT_TEXT, "%s://%s%s%s:%u", secure ? "https" : "http", v6 ? "[" : "",
             host, v6 ? "]" : "", port);
    return TOW_OK;
}

static tow_status parse_endpoints(struct tow_endpoints *endpoints, const char *text, bool secure)
{
    /* Checked first, so that no later message quotes a password. */
    if (strchr(text, '@'))
        return tow_fail(TOW_ERR_INVALID,
                        "a user name and password belong in etcd_user (TOW_ETCD_USER) and "
                        "etcd_password (TOW_ETCD_PASSWORD)");
    endpoints->urls = calloc(TOW_ENDPOINTS_MAX, sizeof(*endpoints->urls));
    if (!endpoints->urls)
        return tow_fail_memory();
    char item[TOW_ENDPOINT_TEXT];
    tow_status status;
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        if (endpoints->count == TOW_ENDPOINTS_MAX)
            return tow_fail(TOW_ERR_LIMIT, "there are more than %d", TOW_ENDPOINTS_MAX);
        status = parse_endpoint(item, secure, endpoints->urls[endpoints->count++]);
        if (status != TOW_OK)
            return status;
    }
    if (status < 0)
        return status;
    return endpoints->count ? TOW_OK : tow_fail(TOW_ERR_INVALID, "the list is empty");
}

/* As for etcdctl, the user may be "name:password" if no password is set beside it. So no message
 * quotes either setting. */
static tow_status finish_user(struct tow_options *options)
{
    if (!options->user && options->password)
        return tow_fail(
            TOW_ERR_INVALID,
            "etcd_password (TOW_ETCD_PASSWORD) is set without etcd_user (TOW_ETCD_USER)");
    if (!options->user || options->password)
        return TOW_OK;
    char *colon = strchr(options->user, ':');
    if (!colon || colon == options->user)
        return tow_fail(TOW_ERR_INVALID,
                        "etcd_user (TOW_ETCD_USER) needs etcd_password (TOW_ETCD_PASSWORD), or the "
                        "form name:password");
    *colon = '\0';
    return tow_setting_text(colon + 1, &options->password);
}

static tow_status finish_etcd(struct tow_options *options)
{
    if (options->key_file && !options->cert_file)
        return tow_fail(TOW_ERR_INVALID, "etcd_key is set without etcd_cert");
    bool secure = options->ca_file || options->cert_file;
    tow_status status = parse_endpoints(&options->endpoints, options->etcd, secure);
    if (status != TOW_OK)
        return tow_fail(status, "etcd_endpoints (NIXL_ETCD_ENDPOINTS): %s", tow_last_error());
    status = options->space ? TOW_OK : tow_setting_text("/nixl/agents/", &options->space);
    return status == TOW_OK ? finish_user(options) : status;
}

/* Removes every blank but those that part two words, as in "node 5000". */
static void squeeze(char *text)
{
    char *to = text;
    for (const char *from = text; *from;) {
        size_t blanks = strspn(from, BLANKS);
        if (blanks && to > text && to[-1] != ':' && from[blanks] && from[blanks] != ':')
            *to++ = ' ';
        if (!blanks)
            *to++ = *from++;
        from += blanks;
    }
    *to = '\0';
}

/* NIXL takes no brackets, so its users write "::1:29500". Returns the colon before such a port. */
static char *port_after_bare_ipv6(char *text)
{
    char *colon = strrchr(text, ':'), address[INET6_ADDRSTRLEN];
    size_t length = colon ? tow_min((size_t)(colon - text), strcspn(text, "%")) : 0;
    tow_text_copy(address, tow_min(length + 1, sizeof(address)), text);
    return inet_pton(AF_INET6, address, &(struct in6_addr){0}) == 1 ? colon : NULL;
}

static tow_status parse_tcpstore_endpoint(struct tow_tcpstore_options *store)
{
    char *text = store->endpoint, bracketed[TOW_ENDPOINT_TEXT];
    /* Checked first, so that no later message quotes a password. */
    if (strchr(text, '@'))
        return tow_fail(TOW_ERR_INVALID, "a user name or password is not supported");
    squeeze(text);
    if (strncasecmp(text, "tcp://", strlen("tcp://")) == 0)
        text += strlen("tcp://");
    size_t length = strcspn(text, "/,; ");
    if (text[length + strspn(text + length, "/")])
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not one host with an optional port", text);
    text[length] = '\0';
    const char *colon = port_after_bare_ipv6(text);
    if (colon)
        snprintf(bracketed, sizeof(bracketed), "[%.*s]%s", (int)(colon - text), text, colon);
    store->port = TCPSTORE_PORT;
    tow_status status =
        tow_parse_host(colon ? bracketed : text, store->host, sizeof(store->host), &store->port);
    if (status == TOW_OK && (!*store->host || !store->port))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" has no host, or port 0", text);
    return status;
}

/* NIXL takes any whole number of milliseconds. A negative one is read as 0, and a huge one as 24
 * days. NULL leaves `*ns` as it is. */
static tow_status parse_nixl_timeout(const char *text, uint64_t *ns)
{
    if (!text)
        return TOW_OK;
    text += strspn(text, BLANKS);
    bool negative = *text == '-';
    uint64_t ms;
    if (tow_parse_count(text + negative, 0, UINT64_MAX, &ms) != TOW_OK)
        return tow_setting_span(text, 0, ns);
    *ns = negative ? 0 : tow_min(ms, INT32_MAX) * TOW_MS;
    return TOW_OK;
}

static tow_status blame(const char *setting, tow_status status)
{
    return status == TOW_OK ? TOW_OK : tow_fail(status, "%s: %s", setting, tow_last_error());
}

static tow_status finish_tcpstore(struct tow_tcpstore_options *store)
{
    store->timeout_ns = 30 * TOW_SECOND;
    tow_status status =
        blame("tcpstore_endpoint (NIXL_TCPSTORE_ENDPOINT)", parse_tcpstore_endpoint(store));
    if (status == TOW_OK)
        status = blame("tcpstore_timeout (NIXL_TCPSTORE_TIMEOUT_MS)",
                       parse_nixl_timeout(store->timeout, &store->timeout_ns));
    if (status == TOW_OK)
        status = blame("tcpstore_op_timeout (NIXL_TCPSTORE_OP_TIMEOUT_MS)",
                       parse_nixl_timeout(store->op_timeout, &store->op_timeout_ns));
    if (!store->op_timeout_ns)
        store->op_timeout_ns = 5 * TOW_SECOND;
    return status;
}

static bool is_given(const tow_setting *given, const char *spellings)
{
    for (; given && given->key; given++) {
        if (tow_word_in(given->key, spellings) && given->value &&
            given->value[strspn(given->value, BLANKS)])
            return true;
    }
    return false;
}

/* Leaves at most one store. A store that is given by its key wins over the other's variable. */
static tow_status choose_store(struct tow_options *options, const tow_setting *given)
{
    if (!options->etcd || !options->tcpstore.endpoint)
        return TOW_OK;
    bool etcd_is_given = is_given(given, "etcd_endpoints NIXL_ETCD_ENDPOINTS");
    if (etcd_is_given == is_given(given, "tcpstore_endpoint NIXL_TCPSTORE_ENDPOINT"))
        return tow_fail(TOW_ERR_INVALID,
                        "etcd_endpoints (NIXL_ETCD_ENDPOINTS) and tcpstore_endpoint "
                        "(NIXL_TCPSTORE_ENDPOINT) are mutually exclusive; unset one");
    char **loser = etcd_is_given ? &options->tcpstore.endpoint : &options->etcd;
    free(*loser);
    *loser = NULL;
    return TOW_OK;
}

tow_status tow_options_read(struct tow_options *options, const tow_setting *given)
{
    *options = (struct tow_options){
        .timeout_ns = 10 * TOW_SECOND, .lease_ns = 10 * TOW_SECOND, .wait_ns = 30 * TOW_SECOND};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), given, options);
    options->bind_is_given = is_given(given, "bind");
    if (status == TOW_OK)
        status = choose_store(options, given);
    if (status == TOW_OK && options->tcpstore.endpoint)
        status = finish_tcpstore(&options->tcpstore);
    if (status == TOW_OK && options->etcd)
        status = finish_etcd(options);
    if (status != TOW_OK)
        tow_options_free(options);
    return status;
}

void tow_options_free(struct tow_options *options)
{
    tow_settings_free(&(struct tow_setting_table){known, TOW_COUNT(known)}, options);
    free(options->ca_file);
    free(options->cert_file);
    free(options->key_file);
    free(options->endpoints.urls);
    *options = (struct tow_options){0};
}
