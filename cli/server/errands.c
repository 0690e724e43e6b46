/* Errands go to the thread and back as pointers in a socket pair. Their shapes are vLLM's. */
#include "cli/server/errands.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/openai/request.h"

enum {
    MOST_ERRANDS = 64, /* far fewer than the sockets hold, so no send waits */
};

struct errand {
    struct connection *connection; /* the loop's alone; NULL if it has gone */
    const troupe_engine *engine;
    bool is_reverse;
    json_t *body;
    json_t *answer; /* NULL on failure */
    struct failure failure;
};

struct errands {
    int near;
    int far;
    pthread_t thread;
    struct event *event;
    uint32_t count;
};

static void errand_send(int socket, struct errand *errand)
{
    while (send(socket, (void *)&errand, sizeof errand, 0) < 0 && errno == EINTR)
        continue;
}

/* NULL once the other side has shut down. */
static struct errand *errand_receive(int socket)
{
    struct errand *errand = NULL;
    while (recv(socket, (void *)&errand, sizeof errand, 0) < 0 && errno == EINTR)
        continue;
    return errand;
}

/* ---- On the thread ---- */

static json_t *prompt_answer(struct errand *errand, json_t *body)
{
    struct openai_request parsed;
    if (!openai_request_parse(&parsed, body, NULL, &errand->failure))
        return NULL;
    troupe_prompt *prompt = NULL;
    troupe_error *error;
    if (parsed.prompts || (errand->is_reverse && !parsed.request.prompt_tokens))
        (void)fail_field(&errand->failure, "prompt",
                         errand->is_reverse ? "tokens must be a list of ids" : "give one prompt");
    else if (troupe_tokenize(troupe_engine_tokenizer(errand->engine), &parsed.request, &prompt,
                             &error) != TROUPE_OK)
        fail_with(&errand->failure, error);
    openai_request_free(&parsed);
    if (!prompt)
        return NULL;
    json_t *answer =
        errand->is_reverse
            ? json_pack("{so}", "prompt", json_string_lossy(prompt->text, prompt->text_size))
            : json_pack("{sI sI so}", "count", (json_int_t)prompt->token_count, "max_model_len",
                        (json_int_t)troupe_engine_info(errand->engine)->max_context, "tokens",
                        json_token_array(prompt->tokens, prompt->token_count));
    troupe_prompt_release(prompt);
    return heap_check(answer);
}

static json_t *errand_run(struct errand *errand)
{
    json_t *body = errand->body;
    if (!errand->is_reverse) {
        /* A prompt gains special tokens and a chat does not, which is also vLLM's default. */
        if (json_object_get(body, "add_special_tokens") ==
            json_boolean(!json_object_get(body, "messages")))
            json_object_del(body, "add_special_tokens");
        return prompt_answer(errand, body);
    }
    json_t *tokens = json_object_get(body, "tokens");
    if (json_is_array(tokens) && json_array_size(tokens) == 0)
        return json_pack("{ss}", "prompt", "");
    json_object_set(body, "prompt", tokens ? tokens : json_false());
    json_object_del(body, "tokens");
    json_t *answer = prompt_answer(errand, body);
    if (!answer && strncmp(errand->failure.field, "prompt", strlen("prompt")) == 0)
        (void)fail_field(&errand->failure, "tokens",
                         "tokens must be a list of this model's token ids");
    return answer;
}

static void *thread_run(void *context)
{
    const struct errands *errands = context;
    for (struct errand *errand; (errand = errand_receive(errands->far));) {
        errand->answer = errand_run(errand);
        errand_send(errands->far, errand);
    }
    return NULL;
}

/* ---- On the loop ---- */

static void on_abandon(void *errand)
{
    ((struct errand *)errand)->connection = NULL;
}

static void on_done(evutil_socket_t socket, short what, void *context)
{
    (void)what;
    struct errand *errand = errand_receive(socket);
    ((struct errands *)context)->count--;
    if (!errand)
        return;
    if (errand->connection && errand->answer)
        connection_answer_json(errand->connection, HTTP_OK, json_incref(errand->answer));
    else if (errand->connection)
        connection_fail(errand->connection, &errand->failure);
    json_decref(errand->answer);
    json_decref(errand->body);
    free(errand);
}

void errands_add(struct errands *errands, struct connection *connection, json_t *body,
                 const troupe_engine *engine, bool is_reverse)
{
    if (!troupe_engine_tokenizer(engine)) {
        connection_refuse(connection, HTTP_BAD_REQUEST, "unsupported",
                          "this model has no tokenizer.json");
        return;
    }
    if (errands->count == MOST_ERRANDS) {
        connection_refuse(connection, HTTP_TOO_MANY, "busy", "%d texts are being tokenized already",
                          MOST_ERRANDS);
        return;
    }
    struct errand *errand = heap_zeroed(1, sizeof *errand);
    *errand = (struct errand){connection, engine, is_reverse, .body = heap_check(json_copy(body))};
    json_object_clear(body);
    connection->on_abandon = on_abandon;
    connection->handler = errand;
    errands->count++;
    errand_send(errands->near, errand);
}

struct errands *errands_open(struct event_base *base, struct failure *failure)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0) {
        failure_format_errno(failure, errno, "cannot start the server");
        return NULL;
    }
    struct errands *errands = heap_zeroed(1, sizeof *errands);
    *errands = (struct errands){.near = sockets[0], .far = sockets[1]};
    int status = pthread_create(&errands->thread, NULL, thread_run, errands);
    if (status != 0) {
        failure_format_errno(failure, status, "cannot start the server");
        close(sockets[0]);
        close(sockets[1]);
        free(errands);
        return NULL;
    }
    errands->event =
        heap_check(event_new(base, errands->near, EV_READ | EV_PERSIST, on_done, errands));
    event_add(errands->event, NULL);
    return errands;
}

void errands_close(struct errands *errands)
{
    if (!errands)
        return;
    shutdown(errands->near, SHUT_WR);
    while (errands->count > 0)
        on_done(errands->near, EV_READ, errands);
    pthread_join(errands->thread, NULL);
    event_free(errands->event);
    close(errands->near);
    close(errands->far);
    free(errands);
}
