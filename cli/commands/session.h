/* An engine as a command uses it: found or downloaded, opened with progress shown, with one queue,
 * and with its statistics written at the end. */
#pragma once

#include <stdio.h>

#include "cli/settings/settings.h"

struct session {
    const struct settings *settings;
    troupe_engine *engine;
    troupe_queue *queue;
    const troupe_info *info; /* its sampling defaults include those of the flags */
    double open_s;           /* not counting a download */
    FILE *stats_file;
};

typedef bool session_fn(struct session *session, void *context, struct failure *failure);

/* Opens the engine, calls `work`, and closes the engine even if `work` failed. */
bool session_run(const struct settings *settings, session_fn *work, void *context,
                 struct failure *failure);

/* Every statistic, by name. */
json_t *session_stats(const struct session *session);

/* Finds or downloads what an engine needs of the model. The caller frees the path. */
char *session_model_folder(const struct settings *settings, struct failure *failure);
/* The user's engine options, for a model in `folder`, with logs and progress sent to stderr. */
troupe_options session_options(const struct settings *settings, const char *folder);

/* As fail_with, for an error about the options. An invalid option becomes a usage error. */
bool session_fail(struct failure *failure, troupe_error *error);
/* Writes the figures so far to the --stats file. Call it before a wait that a second Ctrl-C may cut
 * short. */
void session_save_stats(const struct session *session);
