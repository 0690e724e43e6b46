/* troupe-rank: one rank. The library starts it, for a leader or a worker, with its link open.
 *
 *   troupe-rank MODEL_FOLDER DEVICE stored|random
 *
 * It ends the moment the link does, whatever its device is doing, and frees nothing. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/helper/service.h"
#include "actors/link/dial.h"
#include "runtime/allocator.h"
#include "runtime/child.h"

static bool rank_run(struct link *link, char **arguments)
{
    struct welcome welcome;
    struct error error;
    struct model *model = NULL;
    if (welcome_await(link, &(struct progress){0}, &welcome, &error))
        model = model_open(arguments[1], strcmp(arguments[3], "random") == 0, &allocator_system,
                           &error);
    /* The helper or the model may have been replaced since the leader opened. */
    if (model && identity_check(welcome.identity, identity_make(model, NULL), &error))
        return service_run(link, &welcome, arguments[2], model);
    farewell_post(link, &error);
    return false;
}

int main(int count, char **arguments)
{
    struct stat socket;
    if (count != 4 || fstat(CHILD_SOCKET, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
        fprintf(stderr, "troupe-rank is started by libtroupe. To add a rank, use troupe worker.\n");
        return 2;
    }
    closefrom(CHILD_SOCKET + 1);        /* what the host left open */
    signal(SIGTTOU, SIG_IGN);           /* or a driver's warning could stop it */
    dup2(STDERR_FILENO, STDOUT_FILENO); /* where NCCL_DEBUG writes */

    struct link link;
    link_open(&link, CHILD_SOCKET, &allocator_system);
    bool is_done = rank_run(&link, arguments);
    link_flush(&link);
    _exit(!is_done);
}
