/* Finds the hub, the cache and the token. */
#include "cli/hub/environment.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/base/input.h"

/* The first of two variables that is set and not empty. */
static const char *variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if ((!value || !*value) && older_name)
        value = getenv(older_name);
    return value && *value ? value : NULL;
}

static bool is_true(const char *value)
{
    return value && (!strcmp(value, "1") || !strcasecmp(value, "true") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "on"));
}

static char *expand_home(const char *path, const char *suffix)
{
    if (path[0] != '~' || (path[1] && path[1] != '/'))
        return alloc_format("%s%s", path, suffix);
    const char *home = variable("HOME", NULL);
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (!home)
        home = user ? user->pw_dir : "";
    return alloc_format("%s%s%s", home, path + 1, suffix);
}

static char *find_home(void)
{
    const char *home = variable("HF_HOME", NULL);
    const char *caches = variable("XDG_CACHE_HOME", NULL);
    return home ? expand_home(home, "") : expand_home(caches ? caches : "~/.cache", "/huggingface");
}

/* A copy without leading and trailing white space. NULL if nothing is left. */
static char *trimmed(const char *text)
{
    text += strspn(text, " \t\r\n");
    size_t size = strlen(text);
    while (size && isspace((unsigned char)text[size - 1]))
        size--;
    return size ? alloc_format("%.*s", (int)size, text) : NULL;
}

static bool read_token(struct hub_environment *environment, const char *home,
                       struct failure *failure)
{
    const char *token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    const char *named_path = variable("HF_TOKEN_PATH", NULL);
    SCOPED char *path = named_path ? expand_home(named_path, "") : expand_home(home, "/token");
    struct buffer saved = {0};
    struct failure absent;
    if (token)
        environment->token = trimmed(token);
    else if (input_read_all(path, &saved, &absent))
        environment->token = trimmed(saved.bytes);
    buffer_free(&saved);
    for (const char *at = environment->token; at && *at; at++) {
        if (*at <= ' ' || *at > '~')
            return fail(failure, TROUPE_INVALID, "%s holds characters that no token has",
                        token ? "HF_TOKEN" : path);
    }
    return true;
}

bool hub_environment_read(struct hub_environment *environment, struct failure *failure)
{
    SCOPED char *home = find_home();
    const char *endpoint = variable("HF_ENDPOINT", NULL);
    const char *cache = variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
    const char *timeout_s = variable("HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    const char *ca_bundle = variable("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE");
    *environment = (struct hub_environment){
        .endpoint = alloc_format("%s", endpoint ? endpoint : "https://huggingface.co"),
        .cache_folder = cache ? expand_home(cache, "") : expand_home(home, "/hub"),
        .ca_bundle = ca_bundle ? ca_bundle : variable("SSL_CERT_FILE", NULL),
        .timeout_s = timeout_s ? strtol(timeout_s, NULL, 10) : 0,
        .is_offline = is_true(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
    };
    for (size_t size = strlen(environment->endpoint);
         size && environment->endpoint[size - 1] == '/'; size--)
        environment->endpoint[size - 1] = '\0';
    return read_token(environment, home, failure);
}

void hub_environment_free(struct hub_environment *environment)
{
    free(environment->endpoint);
    free(environment->cache_folder);
    free(environment->token);
}
