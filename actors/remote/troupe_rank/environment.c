/* Sets only what is needed, and leaves NCCL's other settings to the user. NCCL prefers the
 * environment to its configuration files, so a default is set only if neither file has it. */
#include "actors/remote/troupe_rank/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/file.h"

/* As NCCL reads it: a line is NAME=VALUE, with no spaces around the name. */
static bool conf_file_sets(const char *path, const char *name)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool is_set = false;
    char *line = NULL;
    for (size_t capacity = 0; !is_set && getline(&line, &capacity, file) >= 0;)
        is_set = strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '=';
    free(line);
    (void)fclose(file);
    return is_set;
}

/* NCCL takes the home folder from the user database, and not from HOME. */
static bool user_conf_sets(const char *name)
{
    const char *chosen = getenv("NCCL_CONF_FILE");
    if (chosen && *chosen)
        return conf_file_sets(chosen, name);
    const struct passwd *user = getpwuid(getuid());
    struct path path;
    return user && path_join(&path, user->pw_dir, ".nccl.conf", &(struct error){0}) &&
           conf_file_sets(path.text, name);
}

static void default_set(const char *name, const char *value)
{
    if (!user_conf_sets(name) && !conf_file_sets("/etc/nccl.conf", name))
        setenv(name, value, false);
}

/* These override the user's settings, since NCCL has already failed with those. */
static void fallback_settings_set(enum transport transport)
{
    char name[32];
    char value[8];
    int size = 0;
    for (const char *rest = transport_settings(transport);
         sscanf(rest, " %31[^=]=%7s%n", name, value, &size) == 2; rest += size)
        setenv(name, value, true);
}

void environment_prepare(const struct welcome *welcome, const struct nccl_hints *hints)
{
    if (welcome->rank_config.transport == TRANSPORT_HOST)
        return;
    fallback_settings_set(welcome->rank_config.transport);

    /* NVLink SHARP sums in the switch, which we never ask for. NCCL 2.27 and 2.28 can hang if its
     * set-up fails on only some ranks. */
    default_set("NCCL_NVLS_ENABLE", "0");

    /* Without the "=", NCCL would take any interface whose name has this prefix. */
    char text[32];
    const struct interface *interface =
        welcome->interface.name[0] ? &welcome->interface : &hints->interface;
    snprintf(text, sizeof text, "=%.*s", (int)sizeof interface->name, interface->name);
    default_set("NCCL_SOCKET_IFNAME", text);

    /* NCCL refuses two ranks on one GPU, unless they appear to be on different hosts. */
    snprintf(text, sizeof text, "troupe-rank-%u", welcome->global_rank);
    if (hints->shares_gpu)
        default_set("NCCL_HOSTID", text);
}
