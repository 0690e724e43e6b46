/* Finds troupe-rank, and builds its command line. */
#include "actors/remote/rank_process.h"

#include "actors/remote/wire/frames.h"
#include "runtime/installed_file.h"

bool rank_process_find(struct path *program, struct error *error)
{
    return installed_file_find(program, "troupe-rank", "Install it beside the library", error);
}

bool rank_process_init(struct rank_process *process, struct model *model, const char *folder,
                       bool random_weights, struct error *error)
{
    process->random_weights = random_weights;
    return path_join(&process->folder, "", folder, error) &&
           model_export(model, &process->snapshot, error) &&
           rank_process_find(&process->program, error);
}

bool rank_process_start(struct rank_process *process, char *device, struct child *child,
                        struct link *link, const troupe_allocator *allocator, struct error *error)
{
    char *arguments[] = {process->program.text, process->folder.text, device,
                         process->random_weights ? "random" : "stored", NULL};
    int socket;
    const struct snapshot_export *snapshot = &process->snapshot;
    if (!child_start(child, arguments, snapshot->fds, snapshot->fd_count, &socket, error))
        return false;
    link_open(link, socket, allocator);
    link_post(link, FRAME_SNAPSHOT, 0, snapshot->bytes, snapshot->size);
    return true;
}

void rank_process_explain_exit(struct child *child, const struct link *link, struct error *error)
{
    const char *ending = link->has_closed ? child_ending(child) : NULL;
    if (ending)
        error_format(error, TROUPE_DEVICE, NULL, "it %s", ending);
}
