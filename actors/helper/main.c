/* troupe-rank: one of a leader's own ranks. The library starts it, with its link already open.
 *
 *   troupe-rank MODEL_FOLDER DEVICE stored|random
 *
 * It ends the moment the link does, whatever its device is doing, and frees nothing. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "actors/link/dial.h"
#include "actors/link/worker.h"
#include "runtime/allocator.h"
#include "runtime/child.h"

static struct worker *worker_make(struct link *link, char **arguments, struct error *error)
{
    struct worker_config config = {
        .link = link,
        .device = arguments[2],
        .allocator = &allocator_system,
        .logs_to_leader = true,
    };
    if (!welcome_await(link, &config.progress, &config.welcome, error))
        return NULL;
    bool is_random = strcmp(arguments[3], "random") == 0;
    config.model = model_open(arguments[1], is_random, config.allocator, error);
    /* The helper or the model may have been replaced since the leader opened. */
    if (!config.model ||
        !identity_check(config.welcome.identity, identity_make(config.model, NULL), error))
        return NULL;
    return worker_open(&config, error);
}

int main(int count, char **arguments)
{
    struct stat socket;
    if (count != 4 || fstat(CHILD_SOCKET, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
        fprintf(stderr, "troupe-rank is started by libtroupe. To add a rank, use troupe worker.\n");
        return 2;
    }
    closefrom(CHILD_SOCKET + 1); /* what the host left open */
    signal(SIGTTOU, SIG_IGN);    /* or a driver's warning could stop it */

    struct link link;
    struct error error;
    link_open(&link, CHILD_SOCKET, &allocator_system);
    struct worker *worker = worker_make(&link, arguments, &error);
    if (!worker)
        farewell_post(&link, &error);
    link_flush(&link);
    _exit(!worker || worker_serve(worker, &error) != PARTING_DONE);
}
