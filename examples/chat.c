/* A conversation: each line of stdin is a turn, and each answer streams to stdout.
 *
 *   chat MODEL_FOLDER
 *
 * The engine keeps no conversations, so every request carries all the turns so far. That costs
 * little: the prefix cache supplies what the model has read before, as the note on stderr shows. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <troupe.h>

enum {
    MAX_MESSAGES = 64,
    MAX_TOKENS = 64,
};

/* Questions and answers, alternating. It owns their text. */
struct history {
    troupe_message messages[MAX_MESSAGES];
    size_t count;
};

static void check(const troupe_error *error)
{
    if (error) {
        fprintf(stderr, "chat: %s\n", error->message);
        exit(1);
    }
}

static void history_forget_oldest(struct history *history, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free((char *)history->messages[i].content);
    history->count -= count;
    memmove(history->messages, history->messages + count, history->count * sizeof(troupe_message));
}

/* Prints the answer and copies it to `record`. Returns FINISHED, for the caller to release. */
static troupe_event *answer_stream(troupe_queue *queue, const struct history *history, FILE *record)
{
    troupe_request request = {.size = sizeof request,
                              .messages = history->messages,
                              .message_count = history->count,
                              .max_tokens = MAX_TOKENS};
    troupe_error *error;
    troupe_submit(queue, &request, NULL, &error);
    check(error);
    for (;;) {
        troupe_event *event;
        troupe_next(queue, -1, &event); /* it cannot fail: nobody stops this engine */
        if (event->kind == TROUPE_EVENT_FINISHED)
            return event;
        if (event->kind == TROUPE_EVENT_OUTPUT) {
            fputs(event->output->text, record);
            fputs(event->output->text, stdout);
            fflush(stdout);
        }
        troupe_event_release(event);
    }
}

static void turn_take(troupe_queue *queue, struct history *history, char *question)
{
    char *answer;
    size_t size;
    FILE *record = open_memstream(&answer, &size);
    if (!record)
        abort();
    if (history->count == MAX_MESSAGES)
        history_forget_oldest(history, 2);
    history->messages[history->count++] = (troupe_message){"user", question};

    troupe_event *end = answer_stream(queue, history, record);
    while (end->error && end->error->status == TROUPE_TOO_LONG && history->count > 1) {
        fprintf(stderr, "(the context is full, so the oldest turn is forgotten)\n");
        history_forget_oldest(history, 2);
        troupe_event_release(end);
        end = answer_stream(queue, history, record);
    }
    check(end->error);
    puts("");
    fflush(stdout);
    fprintf(stderr, "(%" PRIu64 " of %" PRIu64 " prompt tokens were cached)\n",
            end->usage->cached_tokens, end->usage->prompt_tokens);
    troupe_event_release(end);
    fclose(record);
    history->messages[history->count++] = (troupe_message){"assistant", answer};
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: chat MODEL_FOLDER\n");
        return 2;
    }
    troupe_options options = {.size = sizeof options, .model = argv[1]};
    troupe_engine *engine;
    troupe_queue *queue = NULL;
    troupe_error *error;
    if (troupe_open(&options, &engine, &error) == TROUPE_OK)
        troupe_queue_open(engine, &queue, &error);
    check(error);

    static struct history history;
    for (;;) {
        char *line = NULL;
        size_t room = 0;
        if (getline(&line, &room, stdin) < 0) {
            free(line);
            break;
        }
        line[strcspn(line, "\r\n")] = '\0';
        turn_take(queue, &history, line);
    }
    history_forget_oldest(&history, history.count);
    troupe_close(engine);
    return 0;
}
