/* Writes command lines for a shell, which carry the flags that the plan was made with. */
#include "cli/cluster/host_commands.h"

#include <ctype.h>
#include <string.h>

#include "cli/base/buffer.h"
#include "cli/cluster/rendezvous.h"
#include "cli/settings/flags.h"

#define DEFAULT_LISTEN "0.0.0.0:29400"
#define DEFAULT_LISTEN_IPV6 "[::]:29400"

struct cluster {
    const struct hostfile *hostfile;
    const struct settings *settings;
    const char *listen;
    bool on_gpus;
};

static void word_append(struct buffer *line, const char *word)
{
    bool is_plain = *word;
    for (const char *at = word; *at; at++)
        is_plain &= isalnum((unsigned char)*at) || strchr("-_./:@,+=", *at);
    buffer_format(line, is_plain ? " " : " '");
    for (; *word; word++) {
        if (*word == '\'')
            buffer_format(line, "'\\''");
        else
            buffer_append(line, word, 1);
    }
    if (!is_plain)
        buffer_format(line, "'");
}

static void flag_append(struct buffer *line, const struct settings *settings,
                        const struct flag *flag)
{
    SCOPED char *value = flag_was_given(flag, settings) ? flag_spell(flag, settings) : NULL;
    if (!value || (flag->kind == FLAG_SWITCH && strcmp(value, "false") == 0))
        return;
    buffer_format(line, " --%s", flag->name);
    if (flag->kind != FLAG_SWITCH)
        word_append(line, value);
}

static struct buffer line_start(const struct cluster *cluster, const char *command,
                                uint32_t first_slot, uint32_t slots)
{
    struct buffer line = {0};
    buffer_format(&line, "troupe %s", command);
    word_append(&line, cluster->settings->options.model);
    for (uint32_t i = 0; i < slots; i++) {
        buffer_format(&line, i ? "," : " --devices ");
        if (cluster->on_gpus)
            buffer_format(&line, "%u", first_slot + i);
        else
            buffer_format(&line, "cpu");
    }
    return line;
}

static void line_finish(json_t *commands, struct buffer *line)
{
    json_array_append_new(commands, json_string_lossy(line->bytes, line->size));
    buffer_free(line);
}

static bool is_decided_by_plan(const struct flag *flag)
{
    return flag == flag_find("devices") || flag == flag_find("tensor-parallel") ||
           flag == flag_find("listen");
}

static void leader_add(json_t *commands, const struct cluster *cluster)
{
    const struct hostfile *hostfile = cluster->hostfile;
    struct buffer line = line_start(cluster, "serve", 0, hostfile->hosts[0].slots);
    if (hostfile->host_count > 1) {
        buffer_format(&line, " --tensor-parallel %u --listen",
                      cluster->settings->options.tensor_parallel);
        word_append(&line, cluster->listen);
    }
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->group & GROUPS_OPENING && !is_decided_by_plan(flag))
            flag_append(&line, cluster->settings, flag);
    }
    line_finish(commands, &line);
}

/* A worker needs only these flags. The leader sends it the other settings. */
static void worker_add(json_t *commands, const struct cluster *cluster, uint32_t slot,
                       uint32_t rank)
{
    static const char *const own[] = {"random-weights", "cluster-key-file", "join-timeout"};
    struct buffer line = line_start(cluster, "worker", slot, 1);
    const char *colon = strrchr(cluster->listen, ':');
    SCOPED char *leader = host_port_join(cluster->hostfile->hosts[0].name, colon ? colon + 1 : "");
    buffer_format(&line, " --rank %u --leader", rank);
    word_append(&line, leader);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        flag_append(&line, cluster->settings, flag_find(own[i]));
    line_finish(commands, &line);
}

json_t *host_commands(const struct hostfile *hostfile, const struct settings *settings,
                      bool on_gpus)
{
    struct cluster cluster = {hostfile, settings, settings->options.listen, on_gpus};
    if (!cluster.listen)
        cluster.listen =
            strchr(hostfile->hosts[0].name, ':') ? DEFAULT_LISTEN_IPV6 : DEFAULT_LISTEN;
    json_t *hosts = alloc_check(json_array());
    for (uint32_t i = 0, rank = 0; i < hostfile->host_count; rank += hostfile->hosts[i++].slots) {
        const struct host *host = &hostfile->hosts[i];
        json_t *commands = alloc_check(json_array());
        if (i == 0)
            leader_add(commands, &cluster);
        for (uint32_t slot = 0; i > 0 && slot < host->slots; slot++)
            worker_add(commands, &cluster, slot, rank + slot);
        json_array_append_new(hosts, json_pack("{ss si so}", "host", host->name, "slots",
                                               (int)host->slots, "commands", commands));
    }
    return hosts;
}
