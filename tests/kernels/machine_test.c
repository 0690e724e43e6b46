/* The default thread count and free memory follow affinity and control groups. */
#include <criterion/criterion.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/cpu/machine.h"
#include "tests/support/folder.h"

static struct path root;

static void file_write(const char *name, const char *text)
{
    struct path path;
    struct error error;
    cr_assert(path_join(&path, root.text, name, &error));
    for (char *slash = path.text + strlen(root.text); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    folder_write_text(&root, name, text);
}

static void root_create(void)
{
    root = folder_create();
    file_write("proc/meminfo", "MemTotal:   1000 kB\nMemFree:  10 kB\nMemAvailable:   800 kB\n");
}

static void root_remove(void)
{
    folder_remove(&root);
}

TestSuite(cpu_machine, .init = root_create, .fini = root_remove, .timeout = 300);

static void memory_expect(uint64_t total_bytes, uint64_t available_bytes)
{
    struct machine_memory memory = machine_memory(root.text);
    cr_expect_eq(memory.total_bytes, total_bytes);
    cr_expect_eq(memory.available_bytes, available_bytes);
}

static cpu_set_t allowed_cpus(void)
{
    cpu_set_t allowed;
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    return allowed;
}

Test(cpu_machine, without_groups_the_machine_and_affinity_decide)
{
    memory_expect(1024000, 819200);
    cpu_set_t allowed = allowed_cpus();
    cr_expect_eq(machine_cpus(root.text), (uint32_t)CPU_COUNT(&allowed));

    CPU_ZERO(&allowed);
    CPU_SET(sched_getcpu(), &allowed);
    cr_assert_eq(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    cr_expect_eq(machine_cpus(root.text), 1);
}

Test(cpu_machine, a_version_2_group_is_bound_by_its_parent)
{
    file_write("proc/self/cgroup", "0::/pod/app\n");
    file_write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    file_write("sys/fs/cgroup/pod/app/memory.max", "max\n");
    file_write("sys/fs/cgroup/pod/app/memory.current", "300000\n");
    file_write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
    file_write("sys/fs/cgroup/pod/memory.max", "500000\n");
    file_write("sys/fs/cgroup/pod/memory.current", "450000\n");
    file_write("sys/fs/cgroup/pod/memory.stat",
               "anon 100000\nfile 350000\nshmem 50000\ninactive_file 200000\nactive_file 100000\n");
    cr_expect_eq(machine_cpus(root.text), 1);
    memory_expect(500000, 350000);

    file_write("sys/fs/cgroup/pod/app/memory.high", "250000\n");
    memory_expect(250000, 0);

    cpu_set_t allowed = allowed_cpus();
    file_write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    cr_expect_eq(machine_cpus(root.text), CPU_COUNT(&allowed) > 1 ? 2 : 1);
}

Test(cpu_machine, a_version_1_container_sees_its_group_at_the_top)
{
    file_write("proc/self/cgroup",
               "0::/\n5:cpuset:/other\n4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n");
    file_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    file_write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    file_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "600000\n");
    file_write("sys/fs/cgroup/memory/memory.usage_in_bytes", "550000\n");
    file_write("sys/fs/cgroup/memory/memory.stat",
               "active_file 7\ntotal_inactive_file 300000\ntotal_active_file 50000\n");
    cr_expect_eq(machine_cpus(root.text), 1);
    memory_expect(600000, 400000);

    cpu_set_t allowed = allowed_cpus();
    file_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    file_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    cr_expect_eq(machine_cpus(root.text), (uint32_t)CPU_COUNT(&allowed));
    memory_expect(1024000, 819200);
}

Test(cpu_machine, a_rank_moves_to_those_of_its_cpus_that_are_near_its_gpu)
{
    cpu_set_t before = allowed_cpus();
    int cpu = 0;
    while (!CPU_ISSET(cpu, &before))
        cpu++;
    file_write("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "4000-4003\n");
    cr_expect_eq(machine_move_near(root.text, "0000:3B:00.0"), 0, "none of those is allowed");
    cr_expect_eq(machine_move_near(root.text, "0000:AF:00.0"), 0, "the system does not say");
    cpu_set_t after = allowed_cpus();
    cr_expect(CPU_EQUAL(&before, &after));

    char list[64];
    snprintf(list, sizeof list, "4000-4003,%d-%d\n", cpu, cpu);
    file_write("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", list);
    cr_expect_eq(machine_move_near(root.text, "0000:3B:00.0"), 1);
    after = allowed_cpus();
    cr_expect(CPU_COUNT(&after) == 1 && CPU_ISSET(cpu, &after));
}
