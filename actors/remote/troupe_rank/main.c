/* troupe-rank runs one rank. The library starts it for a leader or a worker, with its link and the
 * model's files already open.
 *
 *   troupe-rank MODEL_FOLDER DEVICE stored|random
 *
 * It exits as soon as the link closes, whatever its device is doing, and frees nothing. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/remote/troupe_rank/service.h"
#include "actors/remote/worker/dial.h"
#include "model/checkpoint/snapshot.h"
#include "runtime/allocator.h"
#include "runtime/child.h"
#include "runtime/integer.h"

/* Closes the descriptors inherited from the host, except the model's files. */
static bool other_descriptors_close(struct model *model, struct error *error)
{
    struct snapshot_export own;
    if (!model_export(model, &own, error))
        return false;
    for (int fd = CHILD_SOCKET + 1;; fd++) {
        int next_kept = INT_MAX;
        for (size_t i = 0; i < own.fd_count; i++)
            next_kept = own.fds[i] >= fd ? MIN(next_kept, own.fds[i]) : next_kept;
        if (next_kept == INT_MAX) {
            closefrom(fd);
            return true;
        }
        while (fd < next_kept)
            close(fd++);
    }
}

static bool rank_run(struct link *link, char **arguments)
{
    struct buffer snapshot = {.allocator = &allocator_system};
    struct welcome welcome;
    struct error error;
    struct model *model = NULL;
    /* This program may have been replaced since the leader opened. */
    if (snapshot_await(link, &snapshot, &error) &&
        welcome_await(link, &(struct progress){0}, &welcome, &error) &&
        identity_check_build(welcome.identity, &error))
        model = model_inherit(arguments[1], strcmp(arguments[3], "random") == 0, snapshot.bytes,
                              snapshot.size, &allocator_system, &error);
    buffer_free(&snapshot);
    if (model && other_descriptors_close(model, &error))
        return service_run(link, &welcome, arguments[2], model);
    close_frame_post(link, &error);
    return false;
}

int main(int count, char **arguments)
{
    struct stat socket;
    if (count != 4 || fstat(CHILD_SOCKET, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
        fprintf(stderr, "troupe-rank is started by libtroupe. To add a rank, use troupe worker.\n");
        return 2;
    }
    signal(SIGTTOU, SIG_IGN); /* otherwise a driver's warning could suspend this process */
    dup2(STDERR_FILENO, STDOUT_FILENO); /* where NCCL_DEBUG writes */

    struct link link;
    link_open(&link, CHILD_SOCKET, &allocator_system);
    bool is_done = rank_run(&link, arguments);
    link_flush(&link);
    _exit(!is_done);
}
