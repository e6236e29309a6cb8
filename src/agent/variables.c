#include "agent/variables.h"

#include "base/error.h"
#include "base/log.h"
#include "base/spelling.h"

#include <strings.h>
#include <unistd.h>

#define PREFIX "TOW_"

/* Those that are read elsewhere: by storage, discovery, the exporter, the loaders of libraries, the
 * drop-in and the build. tests/test_variables.py compares the list with the sources. */
static const char *const others[] = {"TOW_AWS_SOURCES",      "TOW_AZURE_CONNECTIONS",
                                     "TOW_AZURE_PART_SIZE",  "TOW_AZURE_PROXY",
                                     "TOW_AZURE_RETRIES",    "TOW_CUDA_LIB",
                                     "TOW_CUFILE",           "TOW_CUFILE_BATCH",
                                     "TOW_CUFILE_DEPTH",     "TOW_CUFILE_ENTRY_SIZE",
                                     "TOW_CUFILE_LIB",       "TOW_CUFILE_REGISTER",
                                     "TOW_CUFILE_THREADS",   "TOW_DISCOVERY_TIMEOUT",
                                     "TOW_ETCD_CACERT",      "TOW_ETCD_CERT",
                                     "TOW_ETCD_KEY",         "TOW_ETCD_LEASE",
                                     "TOW_ETCD_PASSWORD",    "TOW_ETCD_USER",
                                     "TOW_ETCD_WAIT",        "TOW_FABRIC_LIB",
                                     "TOW_FILE_DEPTH",       "TOW_FILE_ENGINE",
                                     "TOW_HWLOC_LIB",        "TOW_METRICS_DIR",
                                     "TOW_METRICS_INTERVAL", "TOW_METRICS_KEEP",
                                     "TOW_METRICS_LISTEN",   "TOW_METRICS_RANK",
                                     "TOW_MOONCAKE",         "TOW_NIXL",
                                     "TOW_NIXL_METRICS",     "TOW_S3_CONNECTIONS",
                                     "TOW_S3_PART_SIZE",     "TOW_S3_PROXY",
                                     "TOW_S3_RETRIES",       "TOW_UCX_LIB"};

/* Returns whether the name is the real one. */
static bool offer(struct tow_spelling *spelling, const char *name, const char *real)
{
    if (!real || strncmp(real, PREFIX, strlen(PREFIX)) != 0)
        return false;
    if (spelling)
        tow_spelling_offer(spelling, real + strlen(PREFIX));
    return strcmp(name, real) == 0;
}

/* Also offers every real name, without its prefix, to `spelling` if that is given. */
static bool is_known(const struct tow_setting_table *tables, size_t count, const char *name,
                     struct tow_spelling *spelling)
{
    bool known = false;
    for (const struct tow_setting_table *table = tables; table < tables + count; table++) {
        for (size_t i = 0; i < table->count; i++)
            known |= offer(spelling, name, table->known[i].variable);
    }
    for (size_t i = 0; i < TOW_COUNT(others); i++)
        known |= offer(spelling, name, others[i]);
    return known;
}

static bool means_key(const char *name)
{
    static const char *const guesses[] = {"KEY", "KEY_PATH", "CLUSTER_KEY", "CLUSTER_KEY_FILE"};
    bool means = tow_spelling_distance(name, "KEY_FILE") <= 2;
    for (size_t i = 0; i < TOW_COUNT(guesses); i++)
        means |= tow_spelling_distance(name, guesses[i]) == 0;
    return means;
}

/* A value may be a secret, so only names are shown. */
tow_status tow_variables_check(const struct tow_setting_table *tables, size_t count, bool has_key)
{
    static atomic_bool has_warned;
    bool warns = false;
    for (char **entry = environ; entry && *entry; entry++) {
        char name[128];
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        tow_text_copy(name, tow_min(strcspn(*entry, "=") + 1, sizeof(name)), *entry);
        if (is_known(tables, count, name, NULL))
            continue;
        struct tow_spelling spelling = {name + strlen(PREFIX)};
        if (means_key(spelling.typed) && !has_key)
            return tow_fail(TOW_ERR_INVALID,
                            "there is no variable %s, and without a cluster key nothing is "
                            "encrypted; name the key's file in TOW_KEY_FILE, or unset %s",
                            name, name);
        if (!(warns = warns || !atomic_exchange(&has_warned, true)))
            continue;
        is_known(tables, count, name, &spelling);
        tow_log(TOW_LOG_WARN, "there is no variable %s, so it has no effect; did you mean %s%s?",
                name, PREFIX, means_key(spelling.typed) ? "KEY_FILE" : spelling.nearest);
    }
    return TOW_OK;
}
