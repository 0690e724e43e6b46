/* How the masker shares its work. The test plays the scheduler, and a step takes a millisecond. */
#include "actors/grammar/grammar_actor.h"

#include "runtime/clock.h"
#include "tests/text/schema_texts.h"

enum {
    MOST_GUIDES = 320,
    /* Far more text than any test gives the masker time for. */
    ENDLESS_BYTES = 1 << 20,
};

static struct speaker speaker;
static struct setting setting;
static struct doorbell doorbell;
static struct edge edges[2];
static struct masker masker;
static struct guide *guides;
static uint64_t sent_ns[MOST_GUIDES];
static bool is_made[MOST_GUIDES];
static uint32_t guide_count;
static uint64_t now_ns;
static uint64_t longest_away_ns;
static struct mask_order endless;

static void begin(void)
{
    speaker_open(&speaker, HERMES, false);
    setting.allocator = &allocator_system;
    setting.vocabulary =
        (struct vocabulary){speaker.codec, .size = codec_token_count(speaker.codec)};
    for (size_t i = 0; i < COUNT_OF(edges); i++) {
        edges[i].doorbell = &doorbell;
        cr_assert(message_ring_init(&edges[i].ring, &speaker.arena, MOST_GUIDES));
    }
    masker = (struct masker){&setting, &edges[0], .to_scheduler = &edges[1]};
    masker_init(&masker);
    guides = arena_new(&speaker.arena, MOST_GUIDES, sizeof *guides);
    endless = order_after(&speaker, schema_grammar(&speaker, "{'type': 'string'}"),
                          text_repeated(&speaker, "'", "a", ENDLESS_BYTES, ""));
}

static void finish(void)
{
    mask_cache_free(&masker.cache);
    speaker_close(&speaker);
}

TestSuite(masker, .timeout = 120, .init = begin, .fini = finish);

static void guide_send(struct guide *guide)
{
    sent_ns[guide - guides] = now_ns;
    edge_send(masker.from_scheduler, (struct message){MESSAGE_MASK, .guide = guide});
}

static uint32_t guide_add(struct mask_order order, uint64_t tenant, uint64_t flow)
{
    guides[guide_count] = (struct guide){order, .owner = {tenant, flow}};
    guide_send(&guides[guide_count]);
    return guide_count++;
}

static void steps_take(uint32_t count)
{
    while (count-- > 0) {
        masker_step(&masker, now_ns += NS_PER_MS);
        for (struct message reply; edge_receive(masker.to_scheduler, &reply);) {
            if (reply.error)
                cr_assert_fail("%s", reply.error->message);
            longest_away_ns = MAX(longest_away_ns, now_ns - sent_ns[reply.guide - guides]);
            if (reply.guide->is_unfinished)
                guide_send(reply.guide);
            else
                is_made[reply.guide - guides] = true;
        }
    }
}

static double work_of(uint32_t first, uint32_t end)
{
    uint64_t work = 0;
    for (uint32_t i = first; i < end; i++)
        work += guides[i].order.bookmark.work;
    return (double)work;
}

Test(masker, work_is_shared_between_tenants_and_then_flows_however_many_sequences_they_have)
{
    guide_add(endless, 1, 1);
    guide_add(endless, 2, 2);
    while (guide_count < 22)
        guide_add(endless, 2, 3);
    steps_take(400);
    cr_expect_float_eq(work_of(0, 1) / work_of(1, 22), 1, 0.05);
    cr_expect_float_eq(work_of(1, 2) / work_of(2, 22), 1, 0.05);
    cr_expect_lt(longest_away_ns, 50 * NS_PER_MS);
}

Test(masker, a_newcomer_goes_before_hundreds_of_slow_masks_which_all_come_back_soon)
{
    while (guide_count < 300)
        guide_add(endless, 1, guide_count);
    steps_take(700);
    const struct grammar *grammar = schema_grammar(&speaker, "{'type': 'object'}");
    uint32_t cold = guide_add(order_after(&speaker, grammar, "{'a': [1, 'b"), 1, 1000);
    steps_take(2);
    cr_expect(is_made[cold]);
    uint32_t warm = guide_add(order_after(&speaker, grammar, "{'a': [1, 'b"), 1, 0);
    steps_take(1);
    cr_expect(is_made[warm], "even in a flow that has had its share");
    cr_expect_lt(longest_away_ns, 50 * NS_PER_MS);
    for (uint32_t i = 0; i < 300; i++)
        cr_assert_lt(now_ns - sent_ns[i], 50 * NS_PER_MS);
}

Test(masker, a_guide_that_keeps_going_back_unfinished_loses_no_work)
{
    struct mask_order order = endless;
    order.output_count = 20000;
    struct mask_cache whole = masker.cache;
    cr_assert_eq(mask_cache_fill(&whole, &order, UINT64_MAX, &speaker.error), MASK_MADE);
    order.bookmark = (struct bookmark){0};
    guide_add(order, 1, 1);
    uint32_t returns = 0;
    for (; !is_made[0]; returns += sent_ns[0] == now_ns) {
        now_ns += 20 * NS_PER_MS;
        steps_take(1);
    }
    cr_expect_gt(returns, 10);
    cr_expect_lt(masker.cache.work, whole.work + whole.work / 100);
    mask_cache_free(&whole);
}
