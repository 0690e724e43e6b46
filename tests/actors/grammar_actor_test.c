/* How the grammar actor shares its work. The test plays the scheduler, and each run takes a
 * millisecond. */
#include "actors/grammar/grammar_actor.h"

#include "runtime/clock.h"
#include "tests/text/schema_texts.h"

enum {
    MAX_MASK_REQUESTS = 320,
    /* Far more text than any test gives the grammar actor time for. */
    ENDLESS_BYTES = 1 << 20,
};

static struct test_codec test_codec;
static struct actor_config config;
static struct doorbell doorbell;
static struct channel channels[2];
static struct grammar_actor grammar_actor;
static struct mask_request *mask_requests;
static uint64_t sent_ns[MAX_MASK_REQUESTS];
static bool is_made[MAX_MASK_REQUESTS];
static uint32_t mask_request_count;
static uint64_t now_ns;
static uint64_t longest_away_ns;
static struct mask_query endless;

static void begin(void)
{
    test_codec_open(&test_codec, HERMES, false);
    config.allocator = &allocator_system;
    config.vocabulary =
        (struct vocabulary){test_codec.codec, .size = codec_token_count(test_codec.codec)};
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        channels[i].doorbell = &doorbell;
        cr_assert(message_ring_init(&channels[i].ring, &test_codec.arena, MAX_MASK_REQUESTS));
    }
    grammar_actor_init(&grammar_actor, &config,
                       (struct grammar_actor_channels){&channels[0], &channels[1]});
    mask_requests = arena_new(&test_codec.arena, MAX_MASK_REQUESTS, sizeof *mask_requests);
    endless = query_after(&test_codec, schema_grammar(&test_codec, "{'type': 'string'}"),
                          text_repeated(&test_codec, "'", "a", ENDLESS_BYTES, ""));
}

static void finish(void)
{
    mask_cache_free(&grammar_actor.cache);
    test_codec_close(&test_codec);
}

TestSuite(grammar_actor, .timeout = 120, .init = begin, .fini = finish);

static void mask_request_send(struct mask_request *mask_request)
{
    sent_ns[mask_request - mask_requests] = now_ns;
    channel_send(grammar_actor.channels.from_scheduler,
                 (struct message){MESSAGE_MASK, .mask = {mask_request}});
}

static uint32_t mask_request_add(struct mask_query query, uint64_t tenant, uint64_t flow)
{
    mask_requests[mask_request_count] = (struct mask_request){query, .owner = {tenant, flow}};
    mask_request_send(&mask_requests[mask_request_count]);
    return mask_request_count++;
}

static void actor_run(uint32_t count)
{
    while (count-- > 0) {
        grammar_actor_run_once(&grammar_actor, now_ns += NS_PER_MS);
        for (struct message reply; channel_receive(grammar_actor.channels.to_scheduler, &reply);) {
            if (reply.masked.outcome == MASK_FAILED)
                cr_assert_fail("%s", reply.masked.request->error.message);
            longest_away_ns =
                MAX(longest_away_ns, now_ns - sent_ns[reply.masked.request - mask_requests]);
            if (reply.masked.outcome == MASK_UNFINISHED)
                mask_request_send(reply.masked.request);
            else
                is_made[reply.masked.request - mask_requests] = true;
        }
    }
}

static double work_of(uint32_t first, uint32_t end)
{
    uint64_t work = 0;
    for (uint32_t i = first; i < end; i++)
        work += mask_requests[i].query.cursor_ref.work;
    return (double)work;
}

Test(grammar_actor, work_is_shared_between_tenants_and_then_flows_however_many_sequences_they_have)
{
    mask_request_add(endless, 1, 1);
    mask_request_add(endless, 2, 2);
    while (mask_request_count < 22)
        mask_request_add(endless, 2, 3);
    actor_run(400);
    cr_expect_float_eq(work_of(0, 1) / work_of(1, 22), 1, 0.05);
    cr_expect_float_eq(work_of(1, 2) / work_of(2, 22), 1, 0.05);
    cr_expect_lt(longest_away_ns, 50 * NS_PER_MS);
}

Test(grammar_actor, a_newcomer_goes_before_hundreds_of_slow_masks_which_all_come_back_soon)
{
    while (mask_request_count < 300)
        mask_request_add(endless, 1, mask_request_count);
    actor_run(700);
    const struct grammar *grammar = schema_grammar(&test_codec, "{'type': 'object'}");
    uint32_t cold = mask_request_add(query_after(&test_codec, grammar, "{'a': ['b"), 1, 1000);
    actor_run(2);
    cr_expect(is_made[cold]);
    uint32_t warm = mask_request_add(query_after(&test_codec, grammar, "{'a': ['b"), 1, 0);
    actor_run(1);
    cr_expect(is_made[warm], "even in a flow that has had its share");
    cr_expect_lt(longest_away_ns, 50 * NS_PER_MS);
    for (uint32_t i = 0; i < 300; i++)
        cr_assert_lt(now_ns - sent_ns[i], 50 * NS_PER_MS);
}

Test(grammar_actor, a_request_that_keeps_going_back_unfinished_loses_no_work)
{
    struct mask_query query = endless;
    query.output_count = 20000;
    struct mask_cache whole = grammar_actor.cache;
    cr_assert_eq(mask_cache_fill(&whole, &query, UINT64_MAX, &test_codec.error), MASK_MADE);
    query.cursor_ref = (struct cursor_ref){0};
    mask_request_add(query, 1, 1);
    uint32_t returns = 0;
    for (; !is_made[0]; returns += sent_ns[0] == now_ns) {
        now_ns += 20 * NS_PER_MS;
        actor_run(1);
    }
    cr_expect_gt(returns, 10);
    cr_expect_lt(grammar_actor.cache.work, whole.work + whole.work / 100);
    mask_cache_free(&whole);
}
