#include "base/chain.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os.h"
#include "base/parse.h"
#include "base/settings.h"
#include "export/directory.h"
#include "export/own_file.h"
#include "export/shared_port.h"

enum {
    USUAL_PORT = 9090
};

struct options {
    char *listen, *bind, *directory, *rank;
    uint32_t events;
    uint64_t keep_ns, interval_ns;
};

/* An endpoint with its thread, and the exporters that share it. With a directory, the thread keeps
 * their files up to date, and a page shows the files. Otherwise a page asks their agents. */
struct site {
    struct tow_chain node;
    struct tow_ref ref;
    struct tow_addresses asked;
    struct tow_directory directory; /* its path is NULL if there is none */
    struct tow_loop *loop;
    struct tow_scrape_endpoint *endpoint;
    struct tow_shared_port *shared_port;
    struct tow_task updater;
    bool unreadable;      /* the last scrape of the directory failed */
    pthread_mutex_t lock; /* for `exporters`; taken after `sites_lock` */
    struct tow_chain exporters;
};

struct tow_exporter {
    struct tow_chain node;
    struct site *site;
    tow_agent *agent;
    struct options options;
    struct tow_own_file *own_file; /* NULL without a directory */
    uint64_t update_at;
    unsigned forks;
};

static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;
static TOW_CHAIN(sites);

static void start_afresh(void)
{
    pthread_mutex_init(&sites_lock, NULL);
    tow_chain_init(&sites);
}
TOW_AFTER_FORK(start_afresh)

static tow_status show_agents(void *arg, tow_bytes *text)
{
    struct site *site = arg;
    struct tow_page page = {0};
    tow_status status = TOW_OK;
    pthread_mutex_lock(&site->lock);
    tow_chain_each (node, &site->exporters) {
        const tow_exporter *exporter = TOW_CONTAINER(node, tow_exporter, node);
        if (status == TOW_OK)
            status = tow_page_add_agent(&page, exporter->agent, exporter->options.events);
    }
    pthread_mutex_unlock(&site->lock);
    return tow_page_finish(&page, status, text);
}

static tow_status show_directory(void *arg, tow_bytes *text)
{
    struct site *site = arg;
    struct tow_page page = {0};
    tow_status status = tow_page_finish(&page, tow_directory_read(&site->directory, &page), text);
    if (status != TOW_OK && !site->unreadable)
        tow_log(TOW_LOG_WARN, "a scrape of the metrics failed: %s", tow_last_error());
    site->unreadable = status != TOW_OK;
    return status;
}

static enum tow_step update_files(struct tow_task *task)
{
    struct site *site = TOW_CONTAINER(task, struct site, updater);
    uint64_t next = TOW_NEVER, now = tow_now();
    pthread_mutex_lock(&site->lock);
    tow_chain_each (node, &site->exporters) {
        tow_exporter *exporter = TOW_CONTAINER(node, tow_exporter, node);
        uint64_t interval = exporter->options.interval_ns;
        if (exporter->update_at <= now) {
            tow_own_file_update(exporter->own_file);
            /* On a multiple of the interval, so that one wake-up serves all the agents. */
            exporter->update_at = (tow_now() / interval + 1) * interval;
        }
        next = tow_min(next, exporter->update_at);
    }
    pthread_mutex_unlock(&site->lock);
    tow_task_wake_at(task, next);
    return TOW_STEP_IDLE;
}

static void free_site(struct tow_ref *ref)
{
    struct site *site = TOW_CONTAINER(ref, struct site, ref);
    free(site->directory.path);
    free(site);
}

static void close_site(struct site *site)
{
    if (site->loop)
        tow_loop_destroy(site->loop);
    tow_scrape_destroy(site->endpoint);
    tow_shared_port_close(site->shared_port);
    tow_ref_put(&site->ref);
}

static tow_status start_site(struct site *site)
{
    const char *directory = site->directory.path;
    tow_status status = tow_loop_create(1, &site->loop);
    if (status != TOW_OK)
        return status;
    tow_task_init(&site->updater, site->loop, &site->ref, update_files, NULL);
    site->endpoint = tow_scrape_create(site->loop, directory ? show_directory : show_agents, site);
    if (!site->endpoint)
        return tow_fail_memory();
    if (directory)
        return tow_shared_port_open(site->loop, directory, &site->asked, site->endpoint,
                                    &site->shared_port);
    struct tow_addresses addresses = site->asked;
    int listeners[TOW_ADDRESSES_MAX];
    status = tow_listen_all(&addresses, listeners);
    if (status == TOW_OK)
        tow_scrape_serve(site->endpoint, listeners, addresses.count);
    return status;
}

static bool serves(const struct site *site, const struct tow_addresses *addresses,
                   const char *directory)
{
    const char *own = site->directory.path;
    bool same = site->asked.count == addresses->count &&
                (own && directory ? strcmp(own, directory) == 0 : own == directory);
    for (size_t i = 0; same && i < addresses->count; i++)
        same = tow_address_equal(&site->asked.at[i], &addresses->at[i]);
    return same;
}

/* Finds or makes the site for these addresses. A new site takes over the directory's path. */
static tow_status find_site(const struct tow_addresses *addresses, struct tow_directory *directory,
                            struct site **out)
{
    tow_chain_each (node, &sites) {
        *out = TOW_CONTAINER(node, struct site, node);
        if (serves(*out, addresses, directory->path))
            return TOW_OK;
    }
    struct site *site = calloc(1, sizeof(*site));
    if (!site)
        return tow_fail_memory();
    tow_ref_init(&site->ref, free_site);
    site->asked = *addresses;
    site->directory = *directory;
    directory->path = NULL;
    pthread_mutex_init(&site->lock, NULL);
    tow_chain_init(&site->exporters);
    tow_status status = start_site(site);
    if (status != TOW_OK) {
        close_site(site);
        return status;
    }
    tow_chain_append(&sites, &site->node);
    *out = site;
    return TOW_OK;
}

static tow_status join(tow_exporter *exporter, const struct tow_addresses *addresses,
                       struct tow_directory *directory)
{
    pthread_mutex_lock(&sites_lock);
    tow_status status = find_site(addresses, directory, &exporter->site);
    if (status == TOW_OK) {
        pthread_mutex_lock(&exporter->site->lock);
        tow_chain_append(&exporter->site->exporters, &exporter->node);
        pthread_mutex_unlock(&exporter->site->lock);
        if (exporter->own_file)
            tow_task_wake(&exporter->site->updater);
    }
    pthread_mutex_unlock(&sites_lock);
    return status;
}

/* Each new exporter removes old files, so that they do not pile up even if nobody scrapes. */
static tow_status enter_directory(tow_exporter *exporter, struct tow_directory *directory)
{
    const struct options *options = &exporter->options;
    directory->keep_ns = options->keep_ns;
    directory->silence_ns = 2 * options->interval_ns + 1000 * TOW_MS;
    tow_status status = tow_directory_prepare(directory, options->directory);
    if (status == TOW_OK)
        status = tow_directory_read(directory, NULL);
    if (status == TOW_OK)
        status = tow_own_file_open(directory->path, exporter->agent, options->rank, options->events,
                                   &exporter->own_file);
    return status;
}

static tow_status start(tow_exporter *exporter)
{
    const struct options *options = &exporter->options;
    struct tow_addresses addresses = {0};
    struct tow_directory directory = {0};
    if (!options->listen)
        return tow_fail(TOW_ERR_NOT_FOUND, "neither metrics_listen nor TOW_METRICS_LISTEN is set");
    const char *at_fault = "metrics_listen";
    tow_status status =
        tow_addresses_to_serve(&addresses, options->listen, options->bind, USUAL_PORT);
    if (status == TOW_OK && options->directory) {
        at_fault = "metrics_dir";
        status = enter_directory(exporter, &directory);
    }
    if (status == TOW_OK)
        status = join(exporter, &addresses, &directory);
    free(directory.path);
    return status == TOW_OK ? status : tow_fail(status, "%s: %s", at_fault, tow_last_error());
}

static tow_status read_keep(const char *text, void *field)
{
    uint64_t *ns = field;
    tow_status status = tow_parse_duration(text, ns);
    *ns = tow_min(*ns, INT64_MAX); /* leaves room to add to it */
    return status;
}

#define FIELD(name) offsetof(struct options, name)

static const struct tow_known_setting known[] = {
    {"metrics_listen", "TOW_METRICS_LISTEN", tow_setting_text, FIELD(listen)},
    {"bind", "TOW_BIND", tow_setting_text, FIELD(bind)},
    {"nixl_metrics", "TOW_NIXL_METRICS", tow_setting_events, FIELD(events)},
    {"metrics_dir", "TOW_METRICS_DIR", tow_setting_text, FIELD(directory)},
    {"metrics_rank", "TOW_METRICS_RANK", tow_setting_text, FIELD(rank)},
    {"metrics_keep", "TOW_METRICS_KEEP", read_keep, FIELD(keep_ns)},
    {"metrics_interval", "TOW_METRICS_INTERVAL", tow_setting_timeout, FIELD(interval_ns)},
};

static void free_exporter(tow_exporter *exporter)
{
    tow_own_file_close(exporter->own_file);
    tow_settings_free(&(struct tow_setting_table){known, TOW_COUNT(known)}, &exporter->options);
    free(exporter);
}

tow_status tow_exporter_create(tow_agent *agent, const tow_setting *settings, tow_exporter **out)
{
    if (!agent || !out)
        return tow_fail_null();
    tow_exporter *exporter = calloc(1, sizeof(*exporter));
    if (!exporter)
        return tow_fail_memory();
    exporter->agent = agent;
    exporter->forks = tow_fork_count();
    exporter->options = (struct options){.keep_ns = 30000 * TOW_MS, .interval_ns = 100 * TOW_MS};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), settings, &exporter->options);
    if (status == TOW_OK)
        status = start(exporter);
    if (status == TOW_OK)
        *out = exporter;
    else
        free_exporter(exporter);
    return status;
}

uint16_t tow_exporter_port(const tow_exporter *exporter)
{
    if (!exporter)
        return 0;
    uint16_t asked = tow_address_port(&exporter->site->asked.at[0]);
    return asked ? asked : tow_scrape_port(exporter->site->endpoint);
}

void tow_exporter_destroy(tow_exporter *exporter)
{
    if (!exporter || exporter->forks != tow_fork_count())
        return;
    struct site *site = exporter->site;
    pthread_mutex_lock(&sites_lock);
    pthread_mutex_lock(&site->lock);
    tow_chain_remove(&exporter->node);
    bool last = tow_chain_empty(&site->exporters);
    pthread_mutex_unlock(&site->lock);
    if (last) {
        tow_chain_remove(&site->node);
        close_site(site);
    }
    pthread_mutex_unlock(&sites_lock);
    free_exporter(exporter);
}
