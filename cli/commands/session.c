/* Opens and closes the engine for a command. */
#include "cli/commands/session.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/base/alloc.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/hub/hub.h"
#include "cli/settings/request_defaults.h"

static void on_log(void *context, troupe_log_level level, const char *message)
{
    (void)context;
    console_log(level, "%s", message);
}

static bool on_progress(void *context, const char *phase, uint64_t done, uint64_t total)
{
    (void)context;
    console_progress(phase, done, total);
    return !interrupt_signal();
}

char *session_model_folder(const struct settings *settings, struct failure *failure)
{
    const troupe_options *options = &settings->options;
    return hub_resolve(options->model, options->random_weights ? NEED_CONFIG : NEED_WEIGHTS,
                       failure);
}

troupe_options session_options(const struct settings *settings, const char *folder)
{
    troupe_options options = settings->options;
    options.model = folder;
    options.log = on_log;
    options.progress = on_progress;
    return options;
}

bool session_fail(struct failure *failure, troupe_error *error)
{
    fail_with(failure, error);
    failure->is_usage = failure->status == TROUPE_INVALID && failure->field[0] &&
                        strcmp(failure->field, "model") != 0;
    return false;
}

static bool open_engine(struct session *session, struct failure *failure)
{
    SCOPED char *folder = session_model_folder(session->settings, failure);
    if (!folder)
        return false;
    troupe_options options = session_options(session->settings, folder);
    troupe_error *error;
    double start_s = clock_now_s();
    troupe_status status = troupe_open(&options, &session->engine, &error);
    session->open_s = clock_now_s() - start_s;
    console_progress_end();
    return status == TROUPE_OK || session_fail(failure, error);
}

static bool prepare(struct session *session, struct failure *failure)
{
    troupe_error *error;
    if (troupe_queue_open(session->engine, &session->queue, &error) != TROUPE_OK)
        return fail_with(failure, error);
    /* Open it now, so that a bad path is not discovered after hours of work. */
    const char *path = session->settings->stats_path;
    session->stats_file = path ? fopen(path, "we") : NULL;
    return !path || session->stats_file || fail_errno(failure, errno, "--stats: %s", path);
}

json_t *session_stats(const struct session *session)
{
    json_t *stats = alloc_check(json_object());
    for (size_t i = 0; troupe_stat_name(i); i++) {
        const char *name = troupe_stat_name(i);
        json_object_set_new(stats, name,
                            json_integer((json_int_t)troupe_stat(session->engine, name)));
    }
    json_object_set_new(stats, "collective", json_string(session->info->collective));
    return stats;
}

static bool stats_print(const struct session *session)
{
    SCOPED char *text = json_to_text(session_stats(session), JSON_INDENT(2));
    return fprintf(session->stats_file, "%s\n", text) > 0 && fflush(session->stats_file) == 0;
}

/* False for a pipe or a terminal, which cannot be truncated. */
static bool stats_erase(const struct session *session)
{
    return ftruncate(fileno(session->stats_file), 0) == 0 &&
           fseek(session->stats_file, 0, SEEK_SET) == 0;
}

void session_save_stats(const struct session *session)
{
    if (session->stats_file && stats_erase(session))
        stats_print(session);
}

static bool write_stats(struct session *session, struct failure *failure)
{
    /* The figures are final only after troupe_stop, which waits for the step in flight. */
    bool is_draft_saved = interrupt_signal();
    if (is_draft_saved)
        session_save_stats(session);
    troupe_stop(session->engine, 0);
    if (is_draft_saved)
        stats_erase(session);
    bool was_written = stats_print(session);
    return (fclose(session->stats_file) == 0 && was_written) ||
           fail_errno(failure, errno, "--stats: %s", session->settings->stats_path);
}

bool session_run(const struct settings *settings, session_fn *work, void *context,
                 struct failure *failure)
{
    struct session session = {.settings = settings};
    if (!open_engine(&session, failure))
        return false;
    troupe_info info = *troupe_engine_info(session.engine);
    settings_override_sampling(settings, &info);
    session.info = &info;
    bool ok = prepare(&session, failure) && work(&session, context, failure);
    struct failure ignored;
    if (session.stats_file && !write_stats(&session, ok ? failure : &ignored))
        ok = false;
    troupe_close(session.engine);
    return ok;
}
