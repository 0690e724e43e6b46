/* Builds a request from the flags of `run`, and prints its output as it arrives. */
#include "cli/commands/answer.h"

#include <inttypes.h>

#include "cli/api/request.h"
#include "cli/base/console.h"
#include "cli/base/wait.h"
#include "cli/settings/request_defaults.h"

bool answer_uses_template(const struct session *session)
{
    return session->info->has_chat_template && !session->settings->raw;
}

bool conversation_add(json_t *messages, const char *role, const char *content, size_t size,
                      struct failure *failure)
{
    json_t *text = json_stringn(size ? content : "", size);
    if (!text)
        return fail(failure, TROUPE_INVALID,
                    "the %s's text is not UTF-8. Convert it with iconv, or use a UTF-8 locale",
                    role);
    json_array_append_new(messages,
                          alloc_check(json_pack("{ss so}", "role", role, "content", text)));
    return true;
}

static void note_cut_short(const struct session *session, const troupe_usage *usage)
{
    if (usage->output_tokens == session->settings->request.max_tokens)
        console_log(TROUPE_LOG_WARNING, "the answer was cut short by --max-tokens %" PRIu64,
                    usage->output_tokens);
    else
        console_log(TROUPE_LOG_WARNING,
                    "the answer was cut short: the context of %u tokens is full (--max-context)",
                    session->info->max_context);
}

static void reasoning_print(const troupe_output *output, bool *is_reasoning)
{
    fwrite(output->reasoning, 1, output->reasoning_size, stderr);
    *is_reasoning |= output->reasoning_size > 0;
    if (*is_reasoning && (output->text_size || output->finish_reason)) {
        fputs("\n\n", stderr);
        *is_reasoning = false;
    }
}

static bool print_events(const struct session *session, troupe_queue *queue, struct buffer *text,
                         struct failure *failure)
{
    bool was_cut_short = false;
    bool is_reasoning = false;
    bool ok = true;
    for (bool has_finished = false; ok && !has_finished;) {
        troupe_event *event = wait_for_event(queue, failure);
        if (!event)
            return false;
        has_finished = event->kind == TROUPE_EVENT_FINISHED;
        if (event->kind == TROUPE_EVENT_OUTPUT) {
            reasoning_print(event->output, &is_reasoning);
            buffer_append(text, event->output->text, event->output->text_size);
            ok = console_write(event->output->text, event->output->text_size, failure);
            was_cut_short = event->output->finish_reason == TROUPE_FINISH_LENGTH;
        } else if (has_finished && event->error) {
            if (text->size)
                console_write("\n", 1, failure);
            failure_copy(failure, event->error);
            ok = false;
        } else if (has_finished) {
            ok = console_write("\n", 1, failure);
            if (ok && was_cut_short)
                note_cut_short(session, event->usage);
        }
        troupe_event_release(event);
    }
    return ok;
}

bool answer_stream(struct session *session, const json_t *messages, struct buffer *text,
                   struct failure *failure)
{
    troupe_request request =
        request_with_sampling(settings_request(session->settings), session->info);
    SCOPED char *messages_json = alloc_check(json_dumps(messages, JSON_COMPACT));
    if (answer_uses_template(session)) {
        request.messages_json = messages_json;
    } else {
        const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
        request.prompt = json_string_value(json_object_get(last, "content"));
        request.prompt_size = json_string_length(json_object_get(last, "content"));
    }
    /* The request gets its own queue, because closing the queue cancels it and drops unread
     * events. */
    troupe_queue *queue;
    troupe_error *error;
    if (troupe_queue_open(session->engine, &queue, &error) != TROUPE_OK)
        return fail_with(failure, error);
    bool ok = troupe_submit(queue, &request, NULL, &error) == TROUPE_OK
                  ? print_events(session, queue, text, failure)
                  : fail_with(failure, error);
    troupe_queue_close(queue);
    return ok;
}
