/* One tenant's grammars and chats cannot hold up another's. The test takes the scheduler's place,
 * and gives the tokenizer and its worker their turns on one thread. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "tests/support/manual_engine.h"
#include "tests/support/tiny_model.h"
#include "text/codec.h"

enum {
    MAX_REQUESTS = 256,
    /* Letters of a choice, each of which is one edge. */
    SPARE = 2000,
    SMALL = 10000,
    MEDIUM = 40000,
    LARGE = 200000,
    CLASS_BYTES = 2 << 20,
};

/* The message says what the render does. */
static const char template_source[] =
    "{% set text = messages[0].content %}"
    "{% if text == 'long' %}{{ 'x' * 100000 }}"
    "{% elif text == 'slow' %}{% for i in range(1000) %}{% for k in range(300) %}"
    "{% endfor %}{% endfor %}"
    "{% elif text == 'bad' %}{{ raise_exception('refused') }}{% endif %}{{ text }}";

static troupe_engine *engine;
static struct codec *codec;
static struct request *requests[MAX_REQUESTS];
static uint32_t request_count;
static struct outcome {
    bool is_admitted;
    const struct error *error;
} outcomes[MAX_REQUESTS];
static uint32_t worker_tasks;

static void rig_open(void)
{
    struct path folder = tiny_model_create((struct tiny_model){0});
    struct error error;
    codec = codec_load(&(troupe_options){.model = folder.text, .chat_template = template_source},
                       &allocator_system, &error);
    folder_remove(&folder);
    cr_assert(codec, "%s", error.message);
    engine = manual_engine_new((struct limits){
        {.block_size = 16,
         .max_context = 1 << 17,
         .max_batch = 1,
         .step_tokens = 16,
         .max_samples = 2},
        .kv_blocks = 1 << 13,
        .max_queue = MAX_REQUESTS,
    });
    engine->config.vocabulary =
        (struct vocabulary){codec, TINY_MODEL_TOKENS, {TINY_MODEL_TURN_END}, 1};
    engine->wiring.tokenizer.limits.class_bytes = CLASS_BYTES;
}

static void rig_close(void)
{
    troupe_close(engine);
    for (uint32_t i = 0; i < request_count; i++)
        request_free(requests[i]);
    codec_free(codec);
}

TestSuite(tokenizer, .init = rig_open, .fini = rig_close, .timeout = 120);

static void tokenizer_run(void)
{
    struct tokenizer_actor *tokenizer = &engine->wiring.tokenizer;
    while (tokenizer_actor_run_once(tokenizer, 0) == ACTOR_AGAIN)
        continue;
    for (struct message message; channel_receive(tokenizer->channels.to_scheduler, &message);)
        outcomes[message.id - 1] = (struct outcome){true, message.tokenized.error};
}

static void both_run(void)
{
    for (tokenizer_run(); channel_depth(engine->wiring.tokenizer.channels.to_tokenize_worker) > 0;
         tokenizer_run()) {
        tokenize_worker_run_once(&engine->wiring.tokenize_worker, 0);
        worker_tasks++;
    }
}

/* Gives the request's number. */
static uint32_t submit(uint64_t tenant, troupe_request params)
{
    params.prompt = params.messages ? NULL : "a";
    struct request *request = request_new(&params, &engine->config.vocabulary, &allocator_system);
    requests[request_count++] = request;
    request->id = request_count;
    request->list->owner = (struct owner){tenant, request->id};
    channel_send(engine->wiring.tokenizer.channels.from_host,
                 (struct message){MESSAGE_SUBMIT, .id = request->id, .submit = {request}});
    return request_count - 1;
}

/* Its grammar differs with `mark`. */
static uint32_t choice_submit(uint64_t tenant, size_t letters, uint32_t mark)
{
    char *text = malloc(letters + 1);
    snprintf(text, letters + 1, "%0*u", (int)letters, mark);
    uint32_t number =
        submit(tenant, (troupe_request){.one_of = (const char *[]){text}, .one_of_count = 1});
    free(text);
    return number;
}

static uint32_t chat_submit(const char *text)
{
    return submit(
        1, (troupe_request){.messages = &(troupe_message){"user", text}, .message_count = 1});
}

static void release(uint32_t number)
{
    channel_send(engine->wiring.tokenizer.channels.from_scheduler,
                 (struct message){MESSAGE_GRAMMAR_RELEASE, .id = number + 1});
}

static bool is_served(uint32_t number)
{
    both_run();
    return outcomes[number].is_admitted && !outcomes[number].error;
}

/* Submits distinct grammars until one has to wait, and gives that one. */
static uint32_t fill(uint64_t tenant, size_t letters)
{
    while (is_served(choice_submit(tenant, letters, request_count)))
        cr_assert_lt(request_count, MAX_REQUESTS);
    cr_assert_not(outcomes[request_count - 1].is_admitted);
    return request_count - 1;
}

static void every_class_fill(uint64_t tenant)
{
    fill(tenant, LARGE);
    fill(tenant, MEDIUM);
    fill(tenant, SMALL);
}

/* ---- Grammars ---- */

Test(tokenizer, a_tenant_that_fills_every_class_leaves_room_for_another)
{
    every_class_fill(1);
    cr_assert(is_served(choice_submit(2, SMALL, MAX_REQUESTS)));
    cr_assert(is_served(choice_submit(2, MEDIUM, MAX_REQUESTS)));
    cr_assert(is_served(choice_submit(2, LARGE, MAX_REQUESTS)));
}

Test(tokenizer, a_tenants_own_ordinary_grammars_and_errors_do_not_wait_for_room)
{
    every_class_fill(1);
    cr_assert(is_served(choice_submit(1, SPARE, MAX_REQUESTS)));
    uint32_t bad = submit(1, (troupe_request){.json_schema = "{\"pattern\": \"(a\"}"});
    tokenizer_run();
    cr_assert(outcomes[bad].error && strstr(outcomes[bad].error->message, "a group with no end"));
}

Test(tokenizer, a_tenant_has_room_again_below_its_equal_part)
{
    uint32_t waiting = fill(1, MEDIUM);
    fill(2, MEDIUM);
    release(0);
    cr_assert_not(is_served(waiting));
    release(1);
    cr_assert(is_served(waiting));
}

Test(tokenizer, a_shared_grammar_counts_only_for_the_tenants_that_hold_it)
{
    cr_assert(is_served(choice_submit(1, LARGE, 0)));
    cr_assert(is_served(choice_submit(2, LARGE, 0)));
    cr_assert_eq(requests[0]->grammar, requests[1]->grammar);
    uint32_t first = choice_submit(1, LARGE, 1);
    uint32_t second = choice_submit(2, LARGE, 2);
    cr_assert(!is_served(first) && !is_served(second));
    release(0);
    cr_assert(is_served(first) && !is_served(second));
}

Test(tokenizer, many_tenants_stay_under_the_ceiling_and_are_all_served)
{
    enum {
        TENANTS = 30
    };
    for (uint32_t i = 0; i < TENANTS; i++)
        choice_submit(i, MEDIUM, i);
    for (uint32_t i = 0; i < TENANTS; i++) {
        cr_assert(is_served(i));
        cr_assert_lt(engine->wiring.tokenizer.grammars.bytes[GRAMMAR_MEDIUM], 5 * CLASS_BYTES);
        release(i);
    }
}

Test(tokenizer, requests_that_wait_together_try_each_class_once)
{
    engine->wiring.tokenizer.limits.class_bytes = 64 << 20;
    for (uint32_t i = 0; i < 10; i++)
        choice_submit(1, LARGE, 0);
    for (uint32_t i = 0; i < 10; i++)
        cr_assert(is_served(i));
    cr_assert_eq(worker_tasks, 2);
}

Test(tokenizer, requests_that_wait_together_share_a_failure)
{
    for (uint32_t i = 0; i < 10; i++)
        choice_submit(1, GRAMMAR_MAX_EDGES, 0);
    both_run();
    for (uint32_t i = 0; i < 10; i++)
        cr_assert(outcomes[i].error && strstr(outcomes[i].error->message, "over 1048576 edges"));
    cr_assert_eq(worker_tasks, 2);
}

/* ---- Chats ---- */

Test(tokenizer, a_small_chat_with_a_long_or_slow_render_goes_to_the_worker)
{
    uint32_t long_one = chat_submit("long");
    uint32_t slow = chat_submit("slow");
    uint32_t bad = chat_submit("bad");
    uint32_t plain = chat_submit("plain");
    tokenizer_run();
    cr_assert(!outcomes[long_one].is_admitted && !outcomes[slow].is_admitted);
    cr_assert(outcomes[bad].error && outcomes[plain].is_admitted);
    cr_assert(is_served(long_one) && is_served(slow));
    cr_assert_eq(request_prompt_count(requests[long_one]), 100000 + strlen("long"));
    cr_assert_eq(request_prompt_count(requests[slow]), strlen("slow"));
}
