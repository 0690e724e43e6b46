/* Starts children with posix_spawn. A fork would copy the host's held locks and its CUDA state. */
#include "runtime/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/clock.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_FLAGS = 9,
    STAT_EXIT_CODE = 52,
    STAT_FLAG_EXITING = 0x4, /* the kernel's PF_EXITING */
};

static int spawn(pid_t *pid, char *const *arguments, const int *fds, size_t fd_count, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    bool is_planned =
        !posix_spawn_file_actions_adddup2(&actions, socket, CHILD_SOCKET) &&
        !posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    for (size_t i = 0; is_planned && i < fd_count; i++) /* dup2 onto itself clears close-on-exec */
        is_planned = !posix_spawn_file_actions_adddup2(&actions, fds[i], fds[i]);
    int failure = is_planned
                      ? posix_spawn(pid, arguments[0], &actions, &attributes, arguments, environ)
                      : ENOMEM;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

bool child_start(struct child *child, char *const *arguments, const int *fds, size_t fd_count,
                 int *socket, struct error *error)
{
    *child = (struct child){0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_errno(error, errno, "making a socket for %s", arguments[0]);
    pid_t pid;
    int failure = spawn(&pid, arguments, fds, fd_count, ends[1]);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        return error_errno(error, failure, "starting %s", arguments[0]);
    }
    child->pid = pid;
    *socket = ends[0];
    return true;
}

static void ending_describe(struct child *child, int status)
{
    if (WIFSIGNALED(status))
        snprintf(child->ending, sizeof child->ending, "was killed by signal %d", WTERMSIG(status));
    else
        snprintf(child->ending, sizeof child->ending, "exited with status %d", WEXITSTATUS(status));
}

static bool child_has_ended(struct child *child)
{
    int status;
    pid_t found = child->pid ? waitpid(child->pid, &status, WNOHANG) : -1;
    if (found == 0)
        return false;
    if (found > 0)
        ending_describe(child, status);
    child->pid = 0;
    return true;
}

/* waitpid says nothing until the GPU's driver has released the process, which can take seconds.
 * /proc/PID/stat has the status from the moment that the process starts to exit. */
static void exiting_status_read(struct child *child)
{
    char path[32];
    char line[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)child->pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *rest = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL; /* ends field 2 */
    (void)fclose(file);
    bool is_exiting = false;
    for (int number = 2; rest; number++) {
        const char *field = strsep(&rest, " ");
        if (number == STAT_FLAGS)
            is_exiting = strtoul(field, NULL, 10) & STAT_FLAG_EXITING;
        if (number == STAT_EXIT_CODE && is_exiting)
            ending_describe(child, (int)strtol(field, NULL, 10));
    }
}

const char *child_ending(struct child *child)
{
    if (!child_has_ended(child))
        exiting_status_read(child);
    return child->ending[0] ? child->ending : NULL;
}

bool child_await(struct child *child, uint64_t timeout_ms)
{
    struct timespec pause = clock_timespec(NS_PER_MS);
    for (uint64_t deadline_ns = clock_deadline_ns((int64_t)timeout_ms); !child_has_ended(child);) {
        if (clock_now_ns() >= deadline_ns)
            return false;
        nanosleep(&pause, NULL);
    }
    return true;
}

/* Checks first, because the pid of a child that the host has reaped may have been reused. */
void child_kill(struct child *child)
{
    if (!child_has_ended(child))
        kill(child->pid, SIGKILL);
}
