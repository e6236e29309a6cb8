#include "tensors/checkpoint/location.h"

#include "towline/storage.h"

#include <dirent.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

#define WEIGHTS ".safetensors"
#define INDEX ".safetensors.index.json"

/* The names that transformers, diffusers, Mistral and PEFT give. An index goes first, since it may
 * list a file of one of the other names. */
static const char *const usual_names[] = {
    "model" INDEX,
    "model" WEIGHTS,
    "diffusion_pytorch_model" INDEX,
    "diffusion_pytorch_model" WEIGHTS,
    "consolidated" INDEX,
    "consolidated" WEIGHTS,
    "adapter_model" WEIGHTS,
};

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcasecmp(text + length - end_length, end) == 0;
}

bool tow_location_is_index(const struct tow_shelf *shelf)
{
    return ends_with(shelf->files[0].path, ".json");
}

/* Opens `name` in a directory, or else leaves the shelf empty. */
static tow_status try_name(struct tow_shelf *shelf, const char *directory, const char *name)
{
    tow_status status = tow_shelf_add(shelf, directory, strlen(directory), name);
    if (status == TOW_OK && (status = tow_shelf_open(shelf, 0)) != TOW_OK)
        free(shelf->files[--shelf->count].path);
    return status;
}

/* Counts the names in a directory that have this end, and keeps the last. */
static size_t count_names(DIR *stream, const char *end, char name[NAME_MAX + 1])
{
    size_t count = 0;
    rewinddir(stream);
    for (const struct dirent *entry; (entry = readdir(stream));) {
        if (*entry->d_name != '.' && ends_with(entry->d_name, end)) {
            tow_text_copy(name, NAME_MAX + 1, entry->d_name);
            count++;
        }
    }
    return count;
}

/* Finds the only index, or if there is none the only file. */
static tow_status find_only(const char *directory, char name[NAME_MAX + 1])
{
    DIR *stream = opendir(directory);
    if (!stream)
        return tow_fail_errno(tow_status_of_lookup(errno), errno, "it cannot be listed");
    size_t indices = count_names(stream, INDEX, name);
    size_t files = indices ? 0 : count_names(stream, WEIGHTS, name);
    closedir(stream);
    if (indices + files == 1)
        return TOW_OK;
    if (indices)
        return tow_fail(TOW_ERR_INVALID, "it has %zu files *" INDEX "; name one", indices);
    if (files)
        return tow_fail(TOW_ERR_INVALID, "it has %zu files *" WEIGHTS " and no index; name one",
                        files);
    return tow_fail(TOW_ERR_NOT_FOUND, "it has no file *" WEIGHTS ", and no index of such");
}

/* A link that leads nowhere counts as there, so that the error is about that. */
static tow_status open_directory(struct tow_shelf *shelf, const char *directory)
{
    for (size_t i = 0; i < TOW_COUNT(usual_names); i++) {
        char path[PATH_MAX];
        struct stat about;
        if (snprintf(path, sizeof(path), "%s%s", directory, usual_names[i]) < (int)sizeof(path) &&
            lstat(path, &about) == 0)
            return try_name(shelf, path, "");
    }
    char name[NAME_MAX + 1];
    tow_status status = tow_shelf_blame(shelf, directory, find_only(directory, name));
    return status == TOW_OK ? try_name(shelf, directory, name) : status;
}

/* The path is made absolute, as the process may change its directory. Links stay in it: the files
 * of a Hugging Face snapshot are each other's neighbours only under their links' names. */
static tow_status open_path(struct tow_shelf *shelf, const char *location)
{
    char here[PATH_MAX] = "", *path;
    struct stat about;
    shelf->type = TOW_MEM_FILE;
    if (*location != '/' && !getcwd(here, sizeof(here)))
        return tow_fail_errno(TOW_ERR_IO, errno, "cannot find the working directory");
    bool exists = stat(location, &about) == 0, is_directory = exists && S_ISDIR(about.st_mode);
    if (!exists && strstr(location, "://"))
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "a checkpoint's URL starts with s3:// or az://, not \"%.*s\"",
                        (int)tow_min(strcspn(location, ":") + 3, 40), location);
    if (asprintf(&path, "%s%s%s%s", here, *here && here[1] ? "/" : "", location,
                 is_directory && !ends_with(location, "/") ? "/" : "") < 0)
        return tow_fail_memory();
    tow_status status = is_directory ? open_directory(shelf, path) : try_name(shelf, path, "");
    free(path);
    return status;
}

/* Keys that may not list a bucket are refused an object that is missing. */
static bool may_be_missing(tow_status status)
{
    return status == TOW_ERR_NOT_FOUND || status == TOW_ERR_DENIED;
}

/* The key may be a prefix, or an object that has no telling end. */
static tow_status search_bucket(struct tow_shelf *shelf, const char *key)
{
    if (ends_with(key, WEIGHTS) || ends_with(key, ".json"))
        return try_name(shelf, key, "");
    bool is_prefix = !*key || ends_with(key, "/");
    char *prefix;
    if (asprintf(&prefix, "%s%s", key, is_prefix ? "" : "/") < 0)
        return tow_fail_memory();
    tow_status status = is_prefix ? TOW_ERR_NOT_FOUND : try_name(shelf, key, "");
    for (size_t i = 0; may_be_missing(status) && i < TOW_COUNT(usual_names); i++)
        status = try_name(shelf, prefix, usual_names[i]);
    free(prefix);
    if (status == TOW_ERR_NOT_FOUND)
        tow_set_error("there is no checkpoint of a usual name, such as %s or %s; name its file",
                      usual_names[0], usual_names[1]);
    return may_be_missing(status) ? tow_shelf_blame(shelf, key, status) : status;
}

/* `rest` is what follows the scheme and its slashes. */
static tow_status open_url(struct tow_shelf *shelf, const char *rest)
{
    size_t length = strcspn(rest, "/");
    const char *key = rest + length + (rest[length] == '/');
    shelf->type = TOW_MEM_OBJECT;
    if (!length || memchr(rest, '@', length)) /* the error must not repeat a password */
        return tow_fail(TOW_ERR_INVALID, "a checkpoint's URL has the form s3://bucket/key");
    if (!(shelf->bucket = strndup(rest, length)))
        return tow_fail_memory();
    tow_status status = tow_storage_use_bucket(shelf->agent, shelf->bucket);
    return status == TOW_OK ? search_bucket(shelf, key) : tow_shelf_blame(shelf, key, status);
}

/* A blob's URL is its key. The error must not repeat a signature. */
static tow_status open_blob(struct tow_shelf *shelf, const char *rest)
{
    char *key;
    shelf->type = TOW_MEM_OBJECT;
    if (strstr(rest, "sig=") || strcspn(rest, "@") < strcspn(rest, "/"))
        return tow_fail(TOW_ERR_INVALID, "a checkpoint's URL has the form az://container/name");
    if (asprintf(&key, "az://%s%s", rest, strchr(rest, '/') ? "" : "/") < 0)
        return tow_fail_memory();
    tow_status status = search_bucket(shelf, key);
    free(key);
    return status;
}

/* Python's pathlib leaves a URL one slash. */
tow_status tow_location_open(struct tow_shelf *shelf, const char *location)
{
    bool is_blob = strncasecmp(location, "az:/", 4) == 0;
    if (!*location)
        return tow_fail(TOW_ERR_INVALID, "the checkpoint's location is empty");
    if (!is_blob && strncasecmp(location, "s3:/", 4) != 0)
        return open_path(shelf, location);
    const char *rest = location + 4;
    return (is_blob ? open_blob : open_url)(shelf, rest + (*rest == '/'));
}
