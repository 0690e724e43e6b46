/* `troupe serve`: starts the server, opens the engine, and waits for a signal. */
#include <string.h>

#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/commands/commands.h"
#include "cli/server/call_limit.h"
#include "cli/server/server.h"

static bool log_prepare(const struct server_settings *settings, struct failure *failure)
{
    troupe_log_level level = TROUPE_LOG_ERROR;
    while (settings->log_level && level <= TROUPE_LOG_DEBUG &&
           strcmp(settings->log_level, log_level_name(level)) != 0)
        level++;
    if (level > TROUPE_LOG_DEBUG)
        return fail_usage(failure,
                          "--log-level is \"%s\", but must be error, warning, info or debug",
                          settings->log_level);
    if (settings->log_level)
        console_set_level(level);
    if (!settings->log_path && settings->log_rotation.max_bytes)
        return fail_usage(failure, "--log-file-size needs --log-file");
    if (!settings->log_path)
        return console_log_in_background(NULL, failure);
    struct log_file *log = log_file_open(settings->log_path, settings->log_rotation, failure);
    return log ? console_log_in_background(log, failure) : fail_wrap(failure, "--log-file");
}

static bool serve_until_signal(struct session *session, void *server, struct failure *failure)
{
    (void)failure;
    server_set_session(server, session);
    wait_for_interrupt();
    session_save_stats(session);
    server_stop(server);
    return true;
}

static bool serve(const struct settings *settings, struct failure *failure)
{
    if (!log_prepare(&settings->server, failure))
        return false;
    struct settings limited = *settings;
    limited.options.allocator = &call_limit_allocator;
    struct server server;
    bool ok = server_start(&server, settings, failure) &&
              session_run(&limited, serve_until_signal, &server, failure);
    server_stop(&server);
    return ok;
}

const struct command command_serve = {
    .name = "serve",
    .summary = "Serve OpenAI's API over HTTP",
    .details =
        "It also has DeepSpeed-MII's route, /metrics for Prometheus, and a page at / to chat on.\n"
        "SIGTERM or Ctrl-C lets the answers end first. A second one stops it at once.",
    .groups =
        GROUP_SERVER | GROUP_SAMPLING | GROUP_TLS | GROUPS_OPENING | GROUP_LAUNCH | GROUP_GENERAL,
    .run = serve,
};
