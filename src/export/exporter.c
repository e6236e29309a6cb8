#include "base/chain.h"
#include "base/error.h"
#include "base/os.h"
#include "base/settings.h"
#include "export/endpoint.h"
#include "export/page.h"

#include <stdlib.h>
#include <string.h>

enum {
    USUAL_PORT = 9090
};

struct options {
    char *listen, *bind, *nixl_names;
};

/* An endpoint, and the exporters that share it. */
struct site {
    struct tow_chain link;
    struct tow_addresses asked;
    struct tow_scrape_endpoint *endpoint;
    pthread_mutex_t lock; /* taken after `sites_lock` */
    struct tow_chain exporters;
    size_t count;
};

struct tow_exporter {
    struct tow_chain link;
    struct site *site;
    tow_agent *agent;
    struct options options;
    unsigned forks;
};

static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tow_chain sites = {&sites, &sites};

static void start_afresh(void)
{
    pthread_mutex_init(&sites_lock, NULL);
    tow_chain_init(&sites);
}

__attribute__((constructor)) static void survive_fork(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

static tow_status write_page(void *arg, struct tow_writer *text)
{
    struct site *site = arg;
    pthread_mutex_lock(&site->lock);
    struct tow_page page = {.subjects = calloc(site->count + 1, sizeof(*page.subjects))};
    tow_chain_each (link, &site->exporters) {
        const tow_exporter *exporter = TOW_CONTAINER(link, tow_exporter, link);
        if (page.subjects)
            page.subjects[page.count++] =
                (struct tow_subject){exporter->agent, exporter->options.nixl_names};
    }
    tow_status status = page.subjects ? tow_page_write(&page) : tow_fail_memory();
    pthread_mutex_unlock(&site->lock);
    free(page.subjects);
    *text = page.text;
    return status;
}

static bool are_same(const struct tow_addresses *a, const struct tow_addresses *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->at[i].size == b->at[i].size &&
               memcmp(&a->at[i].any, &b->at[i].any, a->at[i].size) == 0;
    return same;
}

static tow_status find_site(struct tow_addresses *addresses, struct site **out)
{
    tow_chain_each (link, &sites) {
        *out = TOW_CONTAINER(link, struct site, link);
        if (are_same(&(*out)->asked, addresses))
            return TOW_OK;
    }
    struct site *site = calloc(1, sizeof(*site));
    if (!site)
        return tow_fail_memory();
    site->asked = *addresses;
    pthread_mutex_init(&site->lock, NULL);
    tow_chain_init(&site->exporters);
    tow_status status = tow_scrape_open(addresses, write_page, site, &site->endpoint);
    if (status != TOW_OK) {
        free(site);
        return status;
    }
    tow_chain_append(&sites, &site->link);
    *out = site;
    return TOW_OK;
}

static tow_status join(tow_exporter *exporter)
{
    const struct options *options = &exporter->options;
    struct tow_addresses addresses = {0};
    if (!options->listen)
        return tow_fail(TOW_ERR_NOT_FOUND, "neither metrics_listen nor TOW_METRICS_LISTEN is set");
    tow_status status =
        tow_addresses_to_serve(&addresses, options->listen, options->bind, USUAL_PORT);
    pthread_mutex_lock(&sites_lock);
    if (status == TOW_OK)
        status = find_site(&addresses, &exporter->site);
    if (status == TOW_OK) {
        pthread_mutex_lock(&exporter->site->lock);
        tow_chain_append(&exporter->site->exporters, &exporter->link);
        exporter->site->count++;
        pthread_mutex_unlock(&exporter->site->lock);
    }
    pthread_mutex_unlock(&sites_lock);
    return status == TOW_OK ? status : tow_fail(status, "metrics_listen: %s", tow_last_error());
}

static void free_exporter(tow_exporter *exporter)
{
    free(exporter->options.listen);
    free(exporter->options.bind);
    free(exporter->options.nixl_names);
    free(exporter);
}

tow_status tow_exporter_create(tow_agent *agent, const tow_setting *settings, tow_exporter **out)
{
    static const struct tow_known_setting known[] = {
        {"metrics_listen", "TOW_METRICS_LISTEN", tow_setting_text,
         offsetof(struct options, listen)},
        {"bind", "TOW_BIND", tow_setting_text, offsetof(struct options, bind)},
        {"nixl_metrics", "TOW_NIXL_METRICS", tow_setting_text,
         offsetof(struct options, nixl_names)},
    };
    if (!agent || !out)
        return tow_fail_null();
    tow_exporter *exporter = calloc(1, sizeof(*exporter));
    if (!exporter)
        return tow_fail_memory();
    exporter->agent = agent;
    exporter->forks = tow_fork_count();
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), settings, &exporter->options);
    if (status == TOW_OK)
        status = join(exporter);
    if (status == TOW_OK)
        *out = exporter;
    else
        free_exporter(exporter);
    return status;
}

uint16_t tow_exporter_port(const tow_exporter *exporter)
{
    return exporter ? tow_scrape_port(exporter->site->endpoint) : 0;
}

void tow_exporter_destroy(tow_exporter *exporter)
{
    if (!exporter || exporter->forks != tow_fork_count())
        return;
    struct site *site = exporter->site;
    pthread_mutex_lock(&sites_lock);
    pthread_mutex_lock(&site->lock);
    tow_chain_remove(&exporter->link);
    bool last = --site->count == 0;
    pthread_mutex_unlock(&site->lock);
    if (last) {
        tow_chain_remove(&site->link);
        tow_scrape_close(site->endpoint);
        free(site);
    }
    pthread_mutex_unlock(&sites_lock);
    free_exporter(exporter);
}
