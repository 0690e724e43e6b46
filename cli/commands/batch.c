/* `troupe batch`: runs many requests at once, and prints their replies in the order of the input.
 * One thread polls the input and the engine together, so neither holds up the other.
 * Always: reading pauses while the engine is full, or too many replies are waiting to be
 * printed. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "cli/api/chat/chat.h"
#include "cli/api/completions/completions.h"
#include "cli/api/reply_writer.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/commands/commands.h"
#include "cli/commands/lines.h"
#include "cli/commands/output_file.h"
#include "cli/commands/resume_key.h"
#include "cli/commands/session.h"
#include "cli/settings/request_defaults.h"

enum {
    MAX_HELD_BYTES = 64 << 20,
};

/* One record, from when it is read until its reply is printed. */
struct job {
    STAILQ_ENTRY(job) link;
    struct line_origin origin;
    size_t held_bytes;       /* the size of the record, and later of the reply */
    struct api_reply *reply; /* set while it runs */
    char *text;              /* set once it has finished */
    uint64_t request_key;    /* for the output file */
};

struct batch {
    struct session *session;
    const char *model; /* as the user wrote it */
    struct records *records;
    json_t *defaults;           /* the request fields that flags give */
    struct output_file *output; /* NULL for stdout */
    uint64_t printed;           /* lines on stdout */
    STAILQ_HEAD(, job) jobs;
    size_t held_bytes;
    size_t running;     /* prompts in the engine */
    struct job *unsent; /* a job that the engine was too busy to accept */
    struct api_request unsent_request;
    struct line_tally tally;
    /* With an output file: the first request that failed through the engine's fault. The run stops
     * when that request's line is due. */
    const struct job *abandoned;
    struct failure engine_failure;
    bool has_reported; /* the number of lines written has been logged */
};

static void job_hold(struct batch *batch, struct job *job, size_t bytes)
{
    batch->held_bytes -= job->held_bytes;
    job->held_bytes = sizeof *job + bytes;
    batch->held_bytes += job->held_bytes;
}

/* True if the request itself is not at fault, so another run may well answer it. */
static bool is_engine_failure(const struct batch *batch, const struct failure *cause)
{
    switch (cause->status) {
    case TROUPE_BUSY:
    case TROUPE_CANCELLED:
    case TROUPE_NO_MEMORY:
    case TROUPE_STOPPED:
    case TROUPE_SYSTEM:
        return true;
    case TROUPE_INVALID:
    case TROUPE_TEMPLATE:
    case TROUPE_TOO_LONG:
        return false;
    case TROUPE_TIMEOUT:
        return troupe_stat(batch->session->engine, "replicas_ready") == 0;
    default:
        return troupe_health(batch->session->engine, NULL) != TROUPE_OK;
    }
}

/* `cause` is NULL on success. */
static void job_finish(struct batch *batch, struct job *job, const struct failure *cause)
{
    const struct job *abandoned = batch->abandoned;
    if (cause && batch->output && is_engine_failure(batch, cause) &&
        (!abandoned || job->origin.position.number < abandoned->origin.position.number)) {
        batch->abandoned = job;
        batch->engine_failure = *cause;
    }
    job->text = cause ? line_tally_fail(&batch->tally, &job->origin, cause)
                      : line_answer(&job->origin, reply_to_json(job->reply));
    job_hold(batch, job, strlen(job->text));
    api_reply_destroy(job->reply);
    job->reply = NULL;
}

static void job_remove_first(struct batch *batch)
{
    struct job *job = STAILQ_FIRST(&batch->jobs);
    STAILQ_REMOVE_HEAD(&batch->jobs, link);
    batch->held_bytes -= job->held_bytes;
    api_reply_destroy(job->reply);
    line_origin_free(&job->origin);
    free(job->text);
    free(job);
}

static void job_review(struct batch *batch, struct job *job)
{
    if (job != batch->unsent && api_reply_is_over(job->reply))
        job_finish(batch, job, job->reply->failure);
}

static void submit_unsent(struct batch *batch)
{
    struct job *job = batch->unsent;
    struct failure cause;
    batch->running -= job->reply->running;
    bool is_sent =
        api_reply_submit(job->reply, &batch->unsent_request, batch->session->queue, &cause);
    batch->running += job->reply->running;
    if (!is_sent && cause.status == TROUPE_BUSY && batch->running)
        return;
    if (!is_sent)
        api_reply_fail(job->reply, &cause);
    api_request_free(&batch->unsent_request);
    batch->unsent = NULL;
    job_review(batch, job);
}

static void record_start(struct batch *batch, const struct record *record)
{
    struct job *job = alloc_zeroed(1, sizeof *job);
    STAILQ_INSERT_TAIL(&batch->jobs, job, link);
    job_hold(batch, job, record->size);

    const struct session *session = batch->session;
    struct api_request *parsed = &batch->unsent_request;
    struct failure cause;
    if (batch->output)
        job->request_key = resume_key_of_record(record);
    if (!line_parse(record, (struct line_defaults){batch->defaults, session->info}, &job->origin,
                    parsed, &cause)) {
        if (record->ends_with_input)
            job->request_key = REQUEST_KEY_CUT;
        job_finish(batch, job, &cause);
        return;
    }
    parsed->request.timeout_from_start = true; /* time spent queued does not count */
    struct reply_context context = {session->engine, batch->model, job,
                                    parsed->options.is_chat ? &chat_api : &completions_api};
    job->reply = api_reply_create(parsed, context);
    batch->unsent = job;
    submit_unsent(batch);
}

/* Starts the records that have arrived. True if it stopped for lack of records, and false if for
 * lack of room. */
static bool records_start(struct batch *batch)
{
    while (!batch->unsent && !batch->abandoned && batch->held_bytes < MAX_HELD_BYTES) {
        struct record record;
        if (!records_take(batch->records, &record))
            return true;
        record_start(batch, &record);
    }
    return false;
}

static void handle_event(struct batch *batch, const troupe_event *event)
{
    struct job *job = api_reply_handle(event)->context.owner;
    if (event->kind != TROUPE_EVENT_FINISHED)
        return;
    batch->running--;
    job_review(batch, job);
    if (batch->unsent)
        submit_unsent(batch);
}

/* Stops at the first FINISHED, so that the reply is printed and another request submitted at
 * once. */
static bool handle_events(struct batch *batch, struct failure *failure)
{
    for (bool has_finished = false; !has_finished && !interrupt_signal();) {
        troupe_event *event;
        troupe_status status = troupe_next(batch->session->queue, 0, &event);
        if (status != TROUPE_OK)
            return status == TROUPE_TIMEOUT || fail(failure, status, "the engine has stopped");
        handle_event(batch, event);
        has_finished = event->kind == TROUPE_EVENT_FINISHED;
        troupe_event_release(event);
    }
    return true;
}

static bool first_is_finished(const struct batch *batch)
{
    return !STAILQ_EMPTY(&batch->jobs) && STAILQ_FIRST(&batch->jobs)->text;
}

static bool first_write(struct batch *batch, struct failure *failure)
{
    const struct job *job = STAILQ_FIRST(&batch->jobs);
    if (interrupt_signal())
        return fail_quietly(failure);
    if (job == batch->abandoned) {
        *failure = batch->engine_failure;
        return fail_wrap(failure, "line %" PRIu64 " is not answered", job->origin.position.line);
    }
    if (batch->output)
        return output_file_append(batch->output, job->request_key, job->text, failure);
    if (!console_write_line(job->text, failure))
        return false;
    batch->printed++;
    return true;
}

/* Succeeds once every record has its line, even if some lines are errors. */
static bool records_answer(struct batch *batch, struct failure *failure)
{
    for (;;) {
        bool wants_input = records_start(batch);
        if (first_is_finished(batch)) {
            if (!first_write(batch, failure))
                return false;
            job_remove_first(batch);
            continue;
        }
        if (STAILQ_EMPTY(&batch->jobs) && batch->records->input.has_ended)
            return true;

        wants_input = wants_input && !batch->records->input.has_ended;
        struct pollfd sources[] = {
            {.fd = wants_input ? batch->records->input.descriptor : -1, .events = POLLIN},
            {.fd = troupe_queue_fd(batch->session->queue), .events = POLLIN},
        };
        if (!wait_poll(sources, 2, WAIT_FOREVER, failure) ||
            (sources[0].revents && !records_fill(batch->records, failure)) ||
            (sources[1].revents && !handle_events(batch, failure)))
            return false;
    }
}

/* Logs how many lines were written, when a run ends before its input does. */
static void progress_report(struct batch *batch)
{
    const struct output_file *output = batch->output;
    uint64_t lines = output ? output->lines : batch->printed;
    const char *noun = lines == 1 ? "line" : "lines";
    if (batch->has_reported)
        return;
    batch->has_reported = true;
    if (output)
        console_log(TROUPE_LOG_WARNING,
                    "stopped with %" PRIu64 " %s in %s. Run the same command again to go on", lines,
                    noun, output->path);
    else if (interrupt_signal())
        console_log(TROUPE_LOG_WARNING,
                    "interrupted after writing %" PRIu64
                    " %s. With --output-file, a batch can go on where it stopped",
                    lines, noun);
}

static bool answer_input(struct session *session, void *context, struct failure *failure)
{
    struct batch *batch = context;
    batch->session = session;
    STAILQ_INIT(&batch->jobs);
    bool is_complete = records_answer(batch, failure);
    if (!is_complete)
        progress_report(batch); /* log it now: a second Ctrl-C may interrupt the engine's close */
    api_request_free(&batch->unsent_request);
    while (!STAILQ_EMPTY(&batch->jobs))
        job_remove_first(batch);
    return is_complete && line_tally_check(&batch->tally, failure);
}

static bool engine_run(struct batch *batch, const struct settings *settings,
                       struct failure *failure)
{
    bool ok = session_run(settings, answer_input, batch, failure);
    if (!ok && interrupt_signal())
        progress_report(batch);
    return ok;
}

/* The output is checked before the engine opens, so that a refusal does not wait for a load. */
static bool output_continue(struct batch *batch, struct settings settings, struct failure *failure)
{
    struct output_file *output = batch->output;
    troupe_options *options = &settings.options;
    SCOPED char *folder = session_model_folder(&settings, failure);
    if (!folder ||
        !resume_key_of_model(folder, options, batch->defaults, &output->model_key, failure) ||
        !output_file_resume(output, batch->records, &batch->tally, failure))
        return false;
    if (output->lines)
        console_log(TROUPE_LOG_INFO, "going on after line %" PRIu64 " of %s", output->lines,
                    output->path);
    options->model = folder;
    return engine_run(batch, &settings, failure);
}

static bool answer_into_file(struct batch *batch, const struct settings *settings,
                             struct failure *failure)
{
    struct output_file output;
    if (!output_file_open(&output, settings, &batch->records->input, failure))
        return false;
    batch->output = &output;
    bool ok = output_continue(batch, *settings, failure);
    batch->output = NULL;
    return output_file_close(&output, failure) && ok;
}

static bool run_batch(const struct settings *settings, struct failure *failure)
{
    struct records records;
    if (!settings_check_stop(settings, failure) ||
        !line_records_open(&records, settings->operand, failure))
        return false;
    struct batch batch = {.model = settings->options.model,
                          .records = &records,
                          .defaults = settings_fields(settings)};
    bool has_file = settings->output_path && strcmp(settings->output_path, "-") != 0;
    bool ok = (has_file ? answer_into_file : engine_run)(&batch, settings, failure);
    json_decref(batch.defaults);
    records_close(&records);
    return ok;
}

const struct command command_batch = {
    .name = "batch",
    .operand = "FILE",
    .summary = "Answer JSON Lines of OpenAI requests, concurrently and in order",
    .details =
        "Each line of FILE or stdin is a completions or chat request, such as\n"
        "  {\"prompt\": \"Once upon\", \"max_tokens\": 20}\n"
        "  {\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}\n"
        "One JSON array of them works too, as does the envelope of OpenAI's Batch API.\n"
        "Other members of a line, such as an id, come back with its reply. The flags for the\n"
        "answer, sampling and the seed are defaults for lines that lack those fields.\n"
        "Each line of stdout is its reply or its error. Any error makes the exit status 1.\n"
        "With --output-file, the same command goes on where an earlier run stopped.",
    .groups = GROUP_ANSWER | GROUP_SAMPLING | GROUP_SEED | GROUP_BATCH | GROUPS_OPENING |
              GROUP_LAUNCH | GROUP_GENERAL,
    .run = run_batch,
};
