/* Asks the hub about a file, and explains its refusals. */
#include "cli/hub/repository.h"

#include <string.h>

#include "cli/base/alloc.h"
#include "cli/hub/download.h"

/* Only the program's own names have a folder, which needs no escapes. */
static char *file_url(const struct repository *repository, const char *name)
{
    SCOPED char *revision =
        http_escape(repository->is_pinned ? repository->cache.commit : repository->revision);
    const char *slash = strrchr(name, '/');
    int folder_size = slash ? (int)(slash + 1 - name) : 0;
    SCOPED char *file = http_escape(name + folder_size);
    return alloc_format("%s/%s/resolve/%s/%.*s%s", repository->http.environment->endpoint,
                        repository->name, revision, folder_size, name, file);
}

static bool explain_refusal(const struct repository *repository,
                            const struct http_response *response, struct failure *failure)
{
    const struct hub_environment *environment = repository->http.environment;
    const char *token_remedy = environment->token
                                   ? "check that the token (HF_TOKEN) is valid and may read it"
                                   : "set HF_TOKEN to a token that may read it";
    long status = response->status;
    if (strcmp(response->error_code, "GatedRepo") == 0)
        return fail(failure, TROUPE_NOT_FOUND,
                    "the model is gated. Accept its terms at %s/%s, and %s", environment->endpoint,
                    repository->name, token_remedy);
    if (strcmp(response->error_code, "RevisionNotFound") == 0)
        return fail(failure, TROUPE_NOT_FOUND, "the hub has no branch, tag or commit \"%s\" of it",
                    repository->revision);
    if (status == 401 || status == 403 || status == 404)
        return fail(failure, TROUPE_NOT_FOUND,
                    "there is no such folder, and the hub %s (HTTP %ld). Check the name; if the "
                    "model is private or gated, %s",
                    status == 403 ? "refuses this model" : "shows no such model", status,
                    token_remedy);
    return fail(failure, TROUPE_SYSTEM, "the hub answers with HTTP %ld %s", status,
                response->error_message);
}

/* A mirror may give a 404 with no error code. That means a missing file only once the commit is
 * known to exist. */
static bool says_file_is_absent(const struct repository *repository,
                                const struct http_response *response)
{
    return response->status == 404 && (strcmp(response->error_code, "EntryNotFound") == 0 ||
                                       (repository->is_pinned && !response->error_code[0]));
}

bool repository_fetch(struct repository *repository, const char *name, enum presence *presence,
                      struct failure *failure)
{
    SCOPED char *asked_url = file_url(repository, name);
    struct http_response response;
    if (!http_head(&repository->http, asked_url, &response, failure))
        return false;
    if (says_file_is_absent(repository, &response)) {
        *presence = PRESENCE_ABSENT;
        if (repository->is_pinned)
            cache_note_absent(&repository->cache, name);
        return true;
    }
    if (response.status != 200)
        return explain_refusal(repository, &response, failure);

    /* The commit and the hash become file names. */
    if ((!repository->is_pinned && !is_hex(response.commit, COMMIT_DIGITS)) || response.size < 0 ||
        !(is_hex(response.etag, 40) || is_hex(response.etag, 64)))
        return fail(failure, TROUPE_TIMEOUT,
                    "the server gives no valid commit, hash and size for %s, so it is not a hub. "
                    "Check HF_ENDPOINT and HTTPS_PROXY, or give a local folder as the model",
                    name);
    if (!repository->is_pinned)
        memcpy(repository->cache.commit, response.commit, COMMIT_DIGITS + 1);
    repository->is_pinned = true;

    SCOPED char *url = file_url(repository, name);
    struct remote_file file = {name, url, response.etag, (uint64_t)response.size};
    *presence = PRESENCE_CACHED;
    repository->lacks_file = !download_file(&repository->http, &repository->cache, &file, failure);
    return !repository->lacks_file;
}
