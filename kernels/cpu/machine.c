/* Reads limits from /proc and from both versions of control groups. A control group is bound by its
 * ancestors' limits too, and a container may show only the top of its path, so every level counts
 * and one that is missing is skipped. */
#include "kernels/cpu/machine.h"

#include <ctype.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/file.h"
#include "runtime/integer.h"

#define UNLIMITED UINT64_MAX

enum {
    MAX_CPUS = 8192,
};

struct text {
    char bytes[8192];
};

/* One level of the process's control group. */
struct cgroup {
    struct path folder;
    size_t mount_size; /* how much of `folder` is the top level */
    bool is_v2;
};

/* These files report no size, so they cannot be mapped. A file that cannot be read gives an empty
 * text. */
static char *text_read(struct text *text, const char *folder, const char *name)
{
    struct path path;
    struct error ignored;
    size_t size = 0;
    int file =
        path_join(&path, folder, name, &ignored) ? open(path.text, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        ssize_t got;
        while ((got = read(file, text->bytes + size, sizeof text->bytes - 1 - size)) > 0)
            size += (size_t)got;
        close(file);
    }
    text->bytes[size] = '\0';
    return text->bytes;
}

/* "max" and "-1" are not numbers. */
static uint64_t number_parse(const char *text, uint64_t fallback)
{
    text += strspn(text, " \t");
    return isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : fallback;
}

static uint64_t number_read(const char *folder, const char *name, uint64_t fallback)
{
    struct text text;
    return number_parse(text_read(&text, folder, name), fallback);
}

/* The number on the line that starts with `key`. */
static uint64_t field_parse(const char *text, const char *key, uint64_t fallback)
{
    for (const char *at = text; (at = strstr(at, key)); at++) {
        if (at == text || at[-1] == '\n')
            return number_parse(at + strlen(key), fallback);
    }
    return fallback;
}

static bool list_has(char *list, const char *word)
{
    for (const char *item; (item = strsep(&list, ","));) {
        if (strcmp(item, word) == 0)
            return true;
    }
    return false;
}

/* Lines read "id:controllers:path". A version 2 line lists no controllers, and applies to every
 * controller that no version 1 line names. */
static struct cgroup cgroup_find(const char *root, const char *controller)
{
    struct text text;
    struct cgroup cgroup = {.is_v2 = true};
    const char *path = "";
    char *lines = text_read(&text, root, "proc/self/cgroup");
    for (char *line; cgroup.is_v2 && (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && (!*controllers || list_has(controllers, controller))) {
            cgroup.is_v2 = !*controllers;
            path = line;
        }
    }
    char *folder = cgroup.folder.text;
    snprintf(folder, sizeof cgroup.folder.text, "%s/sys/fs/cgroup/%s", root,
             cgroup.is_v2 ? "." : controller);
    cgroup.mount_size = strlen(folder);
    snprintf(folder + cgroup.mount_size, sizeof cgroup.folder.text - cgroup.mount_size, "%s", path);
    return cgroup;
}

static bool cgroup_ascend(struct cgroup *cgroup)
{
    char *slash = strrchr(cgroup->folder.text + cgroup->mount_size, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

static uint64_t cgroup_cpus(const struct cgroup *cgroup)
{
    uint64_t quota;
    uint64_t period;
    if (cgroup->is_v2) {
        struct text text;
        const char *line = text_read(&text, cgroup->folder.text, "cpu.max");
        quota = number_parse(line, UNLIMITED);
        period = number_parse(line + strcspn(line, " "), 0);
    } else {
        quota = number_read(cgroup->folder.text, "cpu.cfs_quota_us", UNLIMITED);
        period = number_read(cgroup->folder.text, "cpu.cfs_period_us", 0);
    }
    return quota == UNLIMITED || period == 0 ? UNLIMITED : divide_up(quota, period);
}

uint32_t machine_cpus(const char *root)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    long count = sched_getaffinity(0, sizeof allowed, allowed) == 0
                     ? CPU_COUNT_S(sizeof allowed, allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t cpus = MAX(count, 1);
    struct cgroup cgroup = cgroup_find(root, "cpu");
    do {
        uint64_t quota = cgroup_cpus(&cgroup);
        cpus = MIN(cpus, quota);
    } while (cgroup_ascend(&cgroup));
    return MAX(cpus, 1);
}

static void cgroup_limit_memory(const struct cgroup *cgroup, struct machine_memory *memory)
{
    const char *folder = cgroup->folder.text;
    bool v2 = cgroup->is_v2;
    uint64_t limit = number_read(folder, v2 ? "memory.max" : "memory.limit_in_bytes", UNLIMITED);
    uint64_t throttle = v2 ? number_read(folder, "memory.high", UNLIMITED) : UNLIMITED;
    limit = MIN(limit, throttle);

    struct text text;
    const char *stat = text_read(&text, folder, "memory.stat");
    uint64_t cache = field_parse(stat, v2 ? "active_file " : "total_active_file ", 0) +
                     field_parse(stat, v2 ? "inactive_file " : "total_inactive_file ", 0);
    uint64_t used = number_read(folder, v2 ? "memory.current" : "memory.usage_in_bytes", 0);
    used -= MIN(used, cache);

    memory->total_bytes = MIN(memory->total_bytes, limit);
    memory->available_bytes = MIN(memory->available_bytes, limit - MIN(limit, used));
}

struct machine_memory machine_memory(const char *root)
{
    struct text text;
    const char *info = text_read(&text, root, "proc/meminfo");
    uint64_t page_kib = (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
    struct machine_memory memory = {
        1024 * field_parse(info, "MemTotal:", page_kib * (uint64_t)sysconf(_SC_PHYS_PAGES)),
        1024 * field_parse(info, "MemAvailable:", page_kib * (uint64_t)sysconf(_SC_AVPHYS_PAGES)),
    };
    struct cgroup cgroup = cgroup_find(root, "memory");
    do
        cgroup_limit_memory(&cgroup, &memory);
    while (cgroup_ascend(&cgroup));
    return memory;
}

/* The list reads "0-15,32-47". */
static void near_cpus_read(const char *root, const char *pci_address, cpu_set_t *near, size_t bytes)
{
    char name[96];
    snprintf(name, sizeof name, "sys/bus/pci/devices/%s/local_cpulist", pci_address);
    for (char *at = name; *at; at++)
        *at = *at >= 'A' && *at <= 'F' ? (char)(*at - 'A' + 'a') : *at;
    struct text text;
    char *list = text_read(&text, root, name);
    for (char *last; (last = strsep(&list, ","));) {
        uint64_t first = number_parse(strsep(&last, "-"), MAX_CPUS);
        uint64_t end = (last ? number_parse(last, first) : first) + 1;
        for (uint64_t cpu = first; cpu < MIN(end, MAX_CPUS); cpu++)
            CPU_SET_S(cpu, bytes, near);
    }
}

uint32_t machine_move_near(const char *root, const char *pci_address)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    cpu_set_t near[MAX_CPUS / CPU_SETSIZE] = {0};
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 0;
    near_cpus_read(root, pci_address, near, sizeof near);
    CPU_AND_S(sizeof near, near, near, allowed);
    int count = CPU_COUNT_S(sizeof near, near);
    return count > 0 && sched_setaffinity(0, sizeof near, near) == 0 ? (uint32_t)count : 0;
}
