/* Frames survive any way of being cut up, and no damage to one gets past its reader. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/remote/leader/host_reduce.h"
#include "actors/remote/wire/plan_frame.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/actors/example_plan.h"

static struct link near;
static struct link far;
static struct error error;

static void links_open(void)
{
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    link_open(&near, ends[0], &allocator_system);
    link_open(&far, ends[1], &allocator_system);
}

static void links_close(void)
{
    link_close(&near);
    link_close(&far);
}

TestSuite(link, .init = links_open, .fini = links_close, .timeout = 120);

Test(link, a_frame_that_comes_a_byte_at_a_time_is_given_once_it_is_whole)
{
    link_post(&near, 7, 9, "hello", 5);
    struct frame frame;
    for (size_t i = 0; i < near.unsent.size; i++) {
        cr_assert_eq(link_take(&far, 5, &frame, &error), LINK_NO_FRAME);
        cr_assert_eq(write(near.fd, near.unsent.bytes + i, 1), 1);
    }
    cr_assert_eq(link_take(&far, 5, &frame, &error), LINK_FRAME);
    cr_assert(frame.header.kind == 7 && frame.header.tag == 9 && frame.header.size == 5);
    cr_assert_arr_eq(frame.bytes, "hello", 5);
}

Test(link, a_frame_larger_than_the_sockets_buffer_never_blocks_its_sender)
{
    static char bytes[8 << 20];
    bytes[sizeof bytes - 1] = '!';
    link_post(&near, 1, 0, bytes, sizeof bytes);
    struct frame frame;
    enum link_status status;
    do {
        link_flush(&near);
    } while ((status = link_take(&far, sizeof bytes, &frame, &error)) == LINK_NO_FRAME);
    cr_assert(status == LINK_FRAME && memcmp(frame.bytes, bytes, sizeof bytes) == 0);
}

Test(link, an_oversized_frame_gets_no_memory)
{
    struct frame_header header = {1, 0, UINT32_MAX};
    cr_assert_eq(write(near.fd, &header, sizeof header), sizeof header);
    cr_assert_eq(link_take(&far, 100, &(struct frame){0}, &error), LINK_BROKEN);
    cr_assert(error.status == TROUPE_CORRUPT && far.payload.capacity == 0);
}

Test(link, last_words_are_read_even_after_a_send_to_the_dead)
{
    link_post(&near, 3, 0, NULL, 0);
    link_close(&near);
    link_post(&far, 1, 0, "anyone?", 7);
    link_flush(&far);
    struct frame frame;
    cr_assert(link_take(&far, 0, &frame, &error) == LINK_FRAME && frame.header.kind == 3);
    cr_assert(link_take(&far, 0, &frame, &error) == LINK_BROKEN && far.has_closed);
}

static struct frame example_frame(void)
{
    struct frame frame;
    plan_post(&near, 0, &example, 1);
    link_flush(&near);
    cr_assert_eq(link_take(&far, leader_frame_max_bytes(&limits), &frame, &error), LINK_FRAME);
    return frame;
}

Test(link, a_plan_comes_out_as_it_went_in)
{
    struct frame frame = example_frame();
    struct step *step = step_new(&limits, &allocator_system);
    cr_assert(plan_read(&frame, &limits, VOCABULARY, &step->plan, &error));
    plan_post(&near, 0, &step->plan, 1);
    cr_assert_eq(near.unsent.size, sizeof frame.header + frame.header.size);
    cr_assert_arr_eq(near.unsent.bytes + sizeof frame.header, frame.bytes, frame.header.size);
    cr_assert_eq(step->plan.tokens[3], 49);
    step_free(step, &allocator_system);
}

/* Posts a plan with `cache_count` caches, and reads it under other limits. */
static bool is_accepted(const struct plan *plan, uint32_t cache_count, const struct limits *reader)
{
    struct frame frame;
    plan_post(&near, 0, plan, cache_count);
    link_flush(&near);
    cr_assert_eq(link_take(&far, leader_frame_max_bytes(reader), &frame, &error), LINK_FRAME);
    struct step *step = step_new(reader, &allocator_system);
    bool is_read = plan_read(&frame, reader, VOCABULARY, &step->plan, &error);
    if (is_read)
        cr_assert_arr_eq(step->plan.blocks, plan->blocks,
                         cache_count * plan->block_count * sizeof *plan->blocks);
    step_free(step, &allocator_system);
    return is_read;
}

Test(link, every_caches_table_crosses_and_is_checked_against_the_whole_pool)
{
    struct limits two = limits;
    two.device.caches = (struct cache_set){2, {WINDOW_WHOLE, 4}};
    struct plan plan = example;
    plan.blocks = (uint32_t[]){3, 0, 4, 1, 2, 11};
    plan.copies = (struct plan_copy[]){{11, 1, true}};
    cr_assert(is_accepted(&plan, 2, &two));
    cr_assert_not(is_accepted(&plan, 1, &two));
    plan.copies[0].swap_block = 2;
    cr_assert_not(is_accepted(&plan, 2, &two));
    plan.copies[0].swap_block = 1;
    plan.blocks[5] = 12;
    cr_assert_not(is_accepted(&plan, 2, &two));
}

Test(link, limits_with_an_impossible_set_of_caches_are_refused)
{
    struct cache_set impossible[] = {{MAX_CACHES + 1, {0}}, {0, {4}}, {2, {4, 0}}};
    for (int i = 0; i < MAX_CACHES; i++)
        impossible[0].windows[i] = 4;
    struct device_limits given = limits.device;
    cr_assert(limits_are_valid(&given));
    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        given.caches = impossible[i];
        cr_assert_not(limits_are_valid(&given));
    }
}

/* Follows every index as a device would. */
static void plan_walk(const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->copy_count; i++)
        cr_assert(plan->copies[i].block < limits.kv_blocks && plan->copies[i].swap_block == 0);
    for (uint32_t i = 0; i < plan->bias_count; i++)
        cr_assert((uint32_t)plan->biases[i].token < VOCABULARY && !isnan(plan->biases[i].bias));
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        for (uint64_t token = 0; token < span->token_count; token++) {
            uint64_t entry =
                span->first_block + (span->position + token) / limits.device.block_size;
            cr_assert(span->slot < limits.device.max_batch && entry < plan->block_count &&
                      plan->blocks[entry] < limits.kv_blocks);
            cr_assert_lt(span->first_token + token, plan->token_count);
            int32_t id = plan->tokens[span->first_token + token];
            cr_assert(id >= PLAN_TOKEN_FROM_SLOT && id < VOCABULARY);
        }
    }
    for (uint32_t i = 0; i < plan->sample_count; i++) {
        const struct plan_sample *sample = &plan->samples[i];
        cr_assert(sample->row < plan->token_count && sample->slot < limits.device.max_batch);
        cr_assert(sample->given_token >= PLAN_TOKEN_DRAWN && sample->given_token < VOCABULARY);
        cr_assert(sample->temperature >= 0 && sample->top_p <= 1 && sample->min_p <= 1);
        cr_assert_leq(sample->top_logprobs, TROUPE_MAX_TOP_LOGPROBS);
        cr_assert_leq((uint64_t)sample->first_bias + sample->bias_count, plan->bias_count);
        cr_assert(sample->draft_number <= i && sample->draft_number <= sample->row);
        for (uint64_t at = sample->first_history, left = sample->history_count; left; left--)
            cr_assert(at < plan->history_count && (uint32_t)plan->history[at++] < VOCABULARY);
    }
}

Test(link, a_damaged_plan_is_refused_or_harmless)
{
    static const uint32_t edges[] = {0,         1, 2, 3, 6, 16, 21, 50, INT32_MAX, UINT32_MAX - 1,
                                     UINT32_MAX};
    struct frame whole = example_frame();
    struct step *step = step_new(&limits, &allocator_system);
    uint32_t words[128];
    cr_assert_leq(whole.header.size, sizeof words);
    uint32_t accepted = 0;
    enum {
        TRIES = 20000
    };
    for (uint64_t seed = 0; seed < TRIES; seed++) {
        memcpy(words, whole.bytes, whole.header.size);
        for (uint64_t i = 0; i <= seed % 3; i++)
            words[draw_bits(seed, 2 * i) % (whole.header.size / 4)] =
                edges[draw_bits(seed, 2 * i + 1) % COUNT_OF(edges)];
        struct frame frame = {whole.header, (const char *)words};
        frame.header.size -= seed % 50 == 0 ? draw_bits(seed, 9) % frame.header.size : 0;
        if (plan_read(&frame, &limits, VOCABULARY, &step->plan, &error)) {
            plan_walk(&step->plan);
            accepted++;
        }
    }
    cr_assert(accepted > TRIES / 10 && accepted < TRIES / 2, "%u were accepted", accepted);
    step_free(step, &allocator_system);
}

static bool part_add(struct host_reduce *reduce, uint32_t rank, float value, const float **sum)
{
    struct frame frame = {{FRAME_PARTIAL_SUM, 0, sizeof value}, (const char *)&value};
    return host_reduce_add(reduce, rank, &frame, sum, &error);
}

Test(link, a_sum_is_in_rank_order_whoever_comes_first)
{
    /* Any other order loses the 1. */
    static const float parts[] = {1e8F, -1e8F, 1};
    struct arena arena = {.allocator = &allocator_system};
    struct host_reduce reduce;
    cr_assert(host_reduce_init(&reduce, &arena, 3));
    const float *sum;
    for (uint32_t first = 0; first < 3; first++) {
        for (uint32_t i = 0; i < 3; i++) {
            uint32_t rank = (first + i) % 3;
            cr_assert(part_add(&reduce, rank, parts[rank], &sum) && (sum != NULL) == (i == 2));
        }
        cr_assert_eq(*sum, 1);
    }
    cr_assert(part_add(&reduce, 1, 0, &sum));
    cr_assert_not(part_add(&reduce, 1, 0, &sum), "a rank gave two parts of one sum");
    arena_free(&arena);
}
