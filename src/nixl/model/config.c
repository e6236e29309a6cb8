#include "nixl/model/config.h"

#include "base/error.h"
#include "base/log.h"
#include "nixl/model/toml.h"

#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX TOW_MIB

static struct nx_toml *file;
static struct tow_fault fault;

/* NULL if there is none. `buffer` has PATH_MAX bytes. */
static const char *find_file(char *buffer)
{
    const char *named = getenv("NIXL_CONFIG_FILE"), *home = getenv("HOME");
    if (named && *named)
        return named;
    if (home && snprintf(buffer, PATH_MAX, "%s/.nixl.cfg", home) < PATH_MAX &&
        access(buffer, F_OK) == 0)
        return buffer;
    return access("/etc/nixl.cfg", F_OK) == 0 ? "/etc/nixl.cfg" : NULL;
}

static tow_status read_file(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || access(path, R_OK) != 0)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "it cannot be read");
    if (!S_ISREG(about.st_mode) && !S_ISCHR(about.st_mode)) /* /dev/null stands for no file */
        return tow_fail(TOW_ERR_INVALID, "it is not a regular file");
    if ((uint64_t)about.st_size > FILE_MAX)
        return tow_fail(TOW_ERR_INVALID, "it is over the limit of 1 MiB");
    char cause[256];
    tow_status status = nx_toml_read(path, &file, cause, sizeof(cause));
    if (status != TOW_ERR_UNSUPPORTED)
        return status == TOW_OK ? status : tow_fail(status, "%s", cause);
    tow_log(TOW_LOG_WARN, "NIXL's settings file %s is ignored: %s", path, cause);
    return TOW_OK;
}

static void load(void)
{
    char buffer[PATH_MAX];
    const char *path = find_file(buffer);
    tow_status status = path ? read_file(path) : TOW_OK;
    if (status != TOW_OK)
        tow_fault_keep(&fault,
                       tow_fail(status, "NIXL's settings file %s: %s", path, tow_last_error()));
}

tow_status nx_settings_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return tow_fault_raise(&fault);
}

/* As in NIXL, even an empty variable hides the file's value. */
static const char *find(const char *name)
{
    const char *text = getenv(name);
    return text || nx_settings_load() != TOW_OK || !file ? text : nx_toml_find(file, name);
}

const char *nx_setting(const char *name)
{
    const char *text = find(name);
    return text && *text ? text : NULL;
}

bool nx_setting_exists(const char *name)
{
    return find(name) != NULL;
}
