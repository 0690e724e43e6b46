/* Distinguishes folders from hub names, and decides between the cache and the network. */
#include "cli/hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/hub/model_files.h"

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* The number of parts between slashes, or 0 if one of them is unfit for a path or an address. */
static size_t count_plain_parts(const char *name)
{
    size_t count = 0;
    for (const char *part = name;; part++) {
        const char *start = part;
        while (*part && (isalnum((unsigned char)*part) || strchr("-_.+", *part)))
            part++;
        if (part == start || *start == '.' || (*part && *part != '/'))
            return 0;
        count++;
        if (!*part)
            return count;
    }
}

static bool check_hub_name(const char *model, const char *name, const char *revision,
                           struct failure *failure)
{
    struct stat status;
    if (stat(model, &status) == 0)
        return fail(failure, TROUPE_NOT_FOUND,
                    "%s is a file. Give the folder that holds the model's config.json, and any "
                    "file of requests after it",
                    model);
    if (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
        return fail_errno(failure, errno, "cannot open the model folder %s", model);
    if (strchr(model, ' ') && !strchr(model, '/'))
        return fail(
            failure, TROUPE_NOT_FOUND,
            "there is no model folder \"%.200s\". The model comes before a prompt or a file",
            model);
    if (count_plain_parts(name) != 2 || strstr(name, "--"))
        return fail(failure, TROUPE_NOT_FOUND,
                    "there is no model folder \"%s\", and a hub name looks like OWNER/NAME", model);
    SCOPED char *owner = alloc_format("%.*s", (int)strcspn(name, "/"), name);
    if (is_folder(owner) && !strchr(model, '@'))
        return fail(failure, TROUPE_NOT_FOUND,
                    "there is no model folder \"%s\". For the hub's model of that name, write "
                    "%s@main",
                    model, model);
    return count_plain_parts(revision) ||
           fail_usage(failure, "\"%s\" is not the name of a branch, tag or commit", revision);
}

static char *find_snapshot(struct repository *repository, enum hub_need need, bool wants_newest,
                           struct failure *failure)
{
    const struct hub_environment *environment = repository->http.environment;
    const char *unknown_file;
    bool is_cached = model_files_are_cached(repository, need, &unknown_file);
    if (is_cached && unknown_file && environment->is_offline)
        console_log(TROUPE_LOG_INFO, "offline, so going on without %s, which the cache lacks",
                    unknown_file);
    if (is_cached && (environment->is_offline || !(wants_newest || unknown_file)))
        return cache_snapshot_folder(&repository->cache);
    if (environment->is_offline) {
        failure_format(failure, TROUPE_NOT_FOUND, NULL,
                       "%s does not hold all of it, and HF_HUB_OFFLINE is set. Unset that, or give "
                       "a local folder as the model",
                       environment->cache_folder);
        return NULL;
    }

    if (is_cached)
        repository->http.need = wants_newest ? RETRY_UPDATE : RETRY_OPTIONAL;
    /* Asking about optional files must not bring a newer commit. */
    repository->is_pinned = is_cached && !wants_newest;
    /* The ref moves last, so an update that fails leaves the older snapshot in use. */
    struct cache before = repository->cache;
    if (model_files_fetch(repository, need, failure) &&
        cache_write_ref(&repository->cache, repository->revision, failure))
        return cache_snapshot_folder(&repository->cache);
    bool hub_was_silent = failure->status == TROUPE_TIMEOUT && !repository->is_pinned;
    bool may_go_on = wants_newest ? hub_was_silent : !repository->lacks_file;
    if (!is_cached || failure->status == TROUPE_CANCELLED || !may_go_on)
        return NULL;
    console_log(TROUPE_LOG_WARNING, "using the cached %s, unchecked: %s", repository->name,
                failure->message);
    return cache_snapshot_folder(&before);
}

static char *resolve(const char *model, enum hub_need need, bool wants_newest,
                     struct failure *failure)
{
    if (is_folder(model))
        return alloc_format("%s", model);
    const char *at = strchrnul(model, '@');
    SCOPED char *name = alloc_format("%.*s", (int)(at - model), model);
    struct repository repository = {.name = name, .revision = *at ? at + 1 : "main"};
    if (!check_hub_name(model, name, repository.revision, failure))
        return NULL;

    struct hub_environment environment;
    char *folder = NULL;
    if (hub_environment_read(&environment, failure)) {
        repository.http.environment = &environment;
        cache_open(&repository.cache, environment.cache_folder, name, repository.revision);
        folder = find_snapshot(&repository, need, wants_newest, failure);
        cache_close(&repository.cache);
        http_close(&repository.http);
    }
    hub_environment_free(&environment);
    if (!folder)
        failure_prepend(failure, "%s", model);
    return folder;
}

char *hub_resolve(const char *model, enum hub_need need, struct failure *failure)
{
    return resolve(model, need, false, failure);
}

char *hub_update(const char *model, struct failure *failure)
{
    return resolve(model, NEED_WEIGHTS, true, failure);
}
