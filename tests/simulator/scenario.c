/* Expectations come from running the toy model on a plain array, with none of the engine's code. */
#include "tests/simulator/scenario.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/simulator/checks.h"
#include "tests/simulator/toy_grammar.h"

static int32_t letter_pick(struct rng *rng)
{
    return TOY_FIRST_LETTER + (int32_t)rng_between(rng, 0, TOY_LETTERS - 1);
}

static void prompt_pick(struct scenario *scenario, struct rng *rng, const struct scenario *earlier,
                        uint32_t context)
{
    uint32_t count = rng_between(rng, 1, rng_chance(rng, 25) ? context + 1 : context / 3 + 1);
    for (uint32_t i = 0; i < count; i++)
        scenario->prompt[i] = letter_pick(rng);
    if (earlier && !earlier->is_lethal && rng_chance(rng, 70)) {
        uint32_t said = (uint32_t)earlier->request.prompt_token_count;
        uint32_t shared = rng_between(rng, count / 2, count);
        for (uint32_t i = 0; i < MIN(shared, said + earlier->choices[0].token_count); i++)
            scenario->prompt[i] =
                i < said ? earlier->prompt[i] : earlier->choices[0].tokens[i - said];
    }
    if (rng_chance(rng, 3))
        scenario->prompt[rng_between(rng, 0, count - 1)] = TOY_POISON;
    scenario->request.prompt_tokens = scenario->prompt;
    scenario->request.prompt_token_count = count;
}

static void settings_pick(struct scenario *scenario, struct rng *rng)
{
    troupe_request *request = &scenario->request;
    request->max_tokens = rng_chance(rng, 30) ? 0 : rng_between(rng, 1, 40);
    request->min_tokens = rng_chance(rng, 20) ? rng_between(rng, 0, request->max_tokens) : 0;
    request->ignore_eos = rng_chance(rng, 30);
    request->has_seed = true;
    request->seed = rng_bits(rng);
    request->temperature = rng_chance(rng, 50);
    request->frequency_penalty = rng_chance(rng, 25);
    request->choices = rng_chance(rng, 25) ? rng_between(rng, 1, SCENARIO_MAX_CHOICES) : 1;
    request->prompt_logprobs = rng_chance(rng, 15);
    request->priority = rng_chance(rng, 30) ? (int32_t)rng_between(rng, 0, 6) - 3 : 0;
    request->timeout_ms = rng_chance(rng, 10) ? rng_between(rng, 1, 10000) : 0;
    request->timeout_from_start = rng_chance(rng, 20);

    scenario->stop_token = letter_pick(rng);
    request->stop_tokens = &scenario->stop_token;
    request->stop_token_count = rng_chance(rng, 5);
    for (uint32_t i = 0, size = rng_between(rng, 1, 3); i < size; i++)
        scenario->stop[i] = (char)letter_pick(rng);
    scenario->stops[0] = scenario->stop;
    request->stop = scenario->stops;
    request->stop_count = rng_chance(rng, 25);

    scenario->has_own_salt = rng_chance(rng, 15);
    snprintf(scenario->salt, sizeof scenario->salt, "%" PRIx64,
             scenario->has_own_salt ? request->seed : 0);
    request->cache_salt = scenario->salt;
}

static void favourite_pick(struct scenario *scenario, struct rng *rng)
{
    scenario->favourite = (troupe_logit_bias){letter_pick(rng), 1};
    scenario->request.logit_biases = &scenario->favourite;
    scenario->request.logit_bias_count = 1;
}

static void words_pick(struct scenario *scenario, struct rng *rng)
{
    troupe_request *request = &scenario->request;
    request->min_tokens = request->stop_token_count = request->ignore_eos = 0;
    request->one_of = scenario->one_of;
    request->one_of_count = rng_between(rng, 1, SCENARIO_WORDS);
    for (size_t word = 0; word < request->one_of_count; word++) {
        for (uint32_t i = 0, size = rng_between(rng, 1, SCENARIO_MAX_WORD); i < size; i++)
            scenario->words[word][i] = (char)letter_pick(rng);
        scenario->one_of[word] = scenario->words[word];
    }
}

static void toy_grammar_pick(struct scenario *scenario)
{
    troupe_request *request = &scenario->request;
    request->min_tokens = request->stop_token_count = request->ignore_eos = 0;
    request->regex = "toy";
}

static void mask_expect(uint32_t *mask, const struct scenario *scenario,
                        const struct expectation *said)
{
    if (scenario->request.regex)
        toy_grammar_mask(mask, said->token_count ? said->tokens[said->token_count - 1] : -1);
    for (size_t i = 0; i < scenario->request.one_of_count; i++) {
        const char *word = scenario->words[i];
        if (strncmp(word, said->text, said->text_size) != 0)
            continue;
        int token = word[said->text_size] ? word[said->text_size] : TOY_END;
        mask[token / 32] |= 1U << token % 32;
    }
}

static void expectation_add(struct expectation *expected, struct plan_result result)
{
    expected->tokens[expected->token_count] = result.token;
    expected->logprobs[expected->token_count++] = result.logprob;
}

/* Adds a token's text, and says whether the choice ends with it. */
static bool text_add(struct expectation *expected, const struct scenario *scenario, int32_t token)
{
    const troupe_request *request = &scenario->request;
    if (token == TOY_END)
        return !request->ignore_eos;
    if (request->stop_token_count && token == scenario->stop_token)
        return true;
    expected->text[expected->text_size++] = (char)token;
    uint32_t size = (uint32_t)strlen(scenario->stop);
    if (!request->stop_count || expected->token_count <= request->min_tokens ||
        expected->text_size < size ||
        memcmp(expected->text + expected->text_size - size, scenario->stop, size) != 0)
        return false;
    expected->text_size -= size;
    return true;
}

static void choice_expect(struct scenario *scenario, uint32_t choice, struct toy_context seen,
                          uint64_t state, uint64_t counts, uint32_t context)
{
    const troupe_request *request = &scenario->request;
    struct expectation *expected = &scenario->choices[choice];
    /* The bans hold until min_tokens. */
    troupe_logit_bias biases[] = {
        scenario->favourite,
        {request->ignore_eos ? -1 : TOY_END, -INFINITY},
        {request->stop_token_count ? scenario->stop_token : -1, -INFINITY}};
    for (uint32_t position = (uint32_t)request->prompt_token_count; !expected->finish_reason;
         position++) {
        struct plan_sample sample = {
            .draw_key = draw_key(request->seed, choice, position),
            .given_token = PLAN_TOKEN_DRAWN,
            .temperature = request->temperature,
            .bias_count = expected->token_count < request->min_tokens ? COUNT_OF(biases) : 1,
            .is_masked = request->one_of || request->regex,
            .penalized = request->frequency_penalty != 0,
        };
        uint32_t mask[TOY_MASK_WORDS] = {0};
        mask_expect(mask, scenario, expected);
        struct plan_result result =
            toy_sample(state, counts, &sample, &(struct plan){.biases = biases, .masks = mask});
        if (result.token == PLAN_TOKEN_NOT_FINITE) {
            scenario->meets_poison = true;
            return;
        }
        expectation_add(expected, result);
        if (text_add(expected, scenario, result.token))
            expected->finish_reason = TROUPE_FINISH_STOP;
        else if (expected->token_count == request->max_tokens || position + 1 == context)
            expected->finish_reason = TROUPE_FINISH_LENGTH;
        state = toy_forward(&seen, position, result.token, (uint64_t[MAX_CACHES]){0});
        counts += toy_count(result.token, false);
    }
}

static void outcome_expect(struct scenario *scenario, const struct world *world)
{
    const struct device_limits *limits = &world->engine->config.limits.device;
    uint32_t context = limits->max_context;
    memset(scenario->choices, 0, sizeof scenario->choices);
    scenario->scores = (struct expectation){0};
    scenario->meets_poison = false;
    scenario->is_too_long = scenario->request.prompt_token_count >= context;

    struct toy_context seen;
    toy_context_start(&seen, &limits->caches, 0);
    uint64_t state = 0;
    uint64_t counts = 0;
    for (uint32_t i = 0; i < scenario->request.prompt_token_count; i++) {
        int32_t token = scenario->prompt[i];
        if (i > 0)
            expectation_add(
                &scenario->scores,
                toy_sample(state, 0, &(struct plan_sample){.given_token = token}, NULL));
        state = toy_forward(&seen, i, token, (uint64_t[MAX_CACHES]){0});
        counts += toy_count(token, true);
    }
    for (uint32_t choice = 0; choice < scenario->request.choices && !scenario->is_too_long;
         choice++)
        choice_expect(scenario, choice, seen, state, counts, context);
}

void scenario_pick(struct scenario *scenario, struct world *world, const struct scenario *earlier)
{
    static const char *const tenants[] = {NULL, "one", "two"};
    uint32_t context = world->engine->config.limits.device.max_context;
    *scenario = (struct scenario){.request = {sizeof scenario->request, .user_data = scenario}};
    prompt_pick(scenario, &world->rng, earlier, context);
    settings_pick(scenario, &world->rng);
    if (world->has_tenants)
        scenario->request.tenant = tenants[rng_between(&world->rng, 0, COUNT_OF(tenants) - 1)];
    if (rng_chance(&world->rng, 15))
        words_pick(scenario, &world->rng);
    else if (rng_chance(&world->draft_rng, 20))
        toy_grammar_pick(scenario);
    if (world->engine->config.limits.max_drafts && rng_chance(&world->draft_rng, 70))
        favourite_pick(scenario, &world->draft_rng);
    outcome_expect(scenario, world);
}

void scenario_pick_item(struct scenario *scenario, struct world *world,
                        const struct scenario *shared)
{
    uint32_t context = world->engine->config.limits.device.max_context;
    *scenario = *shared;
    scenario->request.user_data = scenario;
    scenario->has_own_salt = false; /* the other items have it too */
    prompt_pick(scenario, &world->rng, NULL, context);
    outcome_expect(scenario, world);
}

void scenario_make_lethal(struct scenario *scenario, struct world *world)
{
    uint32_t last = (uint32_t)scenario->request.prompt_token_count - 1;
    scenario->prompt[rng_between(&world->rng, 0, last)] = TOY_LETHAL;
    scenario->is_lethal = true;
    outcome_expect(scenario, world);
}

static bool output_matches(struct expectation *expected, const troupe_output *output)
{
    uint32_t first = expected->tokens_seen;
    const char *text = expected->text + expected->text_seen;
    expected->tokens_seen += output->token_count;
    expected->text_seen += output->text_size;
    bool is_all = expected->tokens_seen == expected->token_count;
    return expected->tokens_seen <= expected->token_count &&
           expected->text_seen <= expected->tokens_seen &&
           memcmp(output->tokens, expected->tokens + first,
                  output->token_count * sizeof(int32_t)) == 0 &&
           memcmp(output->logprobs, expected->logprobs + first,
                  output->token_count * sizeof(float)) == 0 &&
           memcmp(output->text, text, output->text_size) == 0 &&
           output->finish_reason == (is_all ? expected->finish_reason : TROUPE_FINISH_NONE) &&
           (!output->finish_reason || expected->text_seen == expected->text_size);
}

/* Each error needs its cause. Returns where to count it, or NULL if there was none. */
static uint64_t *error_justify(const struct scenario *scenario, struct world *world,
                               troupe_status status)
{
    struct tally *tally = world->tally;
    switch (status) {
    case TROUPE_TOO_LONG:
        return scenario->is_too_long ? &tally->too_long : NULL;
    case TROUPE_CANCELLED:
        return scenario->is_cancelled || world->engine->stopped ? &tally->cancelled : NULL;
    case TROUPE_TIMEOUT:
        return world->now_ns >= scenario->deadline_ns ? &tally->timed_out : NULL;
    case TROUPE_NOT_FINITE:
        return scenario->meets_poison ? &tally->not_finite : NULL;
    case TROUPE_NO_MEMORY:
        return test_allocator_has_failed(&world->allocator) ? &tally->out_of_memory : NULL;
    case TROUPE_DEVICE:
        if (scenario->is_lethal)
            return &tally->lethal_requests;
        /* A request fails for its losses only after two in steps of its own. */
        return world_may_have_failed(world) || world->accidents >= 2 ? &tally->lost_with_device
                                                                     : NULL;
    default:
        return NULL;
    }
}

/* A choice that was cut off has given the text of every token that it gave. */
static void remains_check(const struct scenario *scenario, const struct world *world)
{
    for (uint32_t i = 0; i < scenario->request.choices; i++) {
        const struct expectation *choice = &scenario->choices[i];
        uint32_t letters = 0;
        for (uint32_t k = 0; k < choice->tokens_seen; k++)
            letters += choice->tokens[k] != TOY_END;
        bool is_whole = choice->finish_reason && choice->tokens_seen == choice->token_count;
        require(world, is_whole || choice->text_seen == letters, "request %" PRIu64 " lost text",
                scenario->id);
    }
}

static void finish_check(const struct scenario *scenario, struct world *world,
                         const troupe_event *event)
{
    if (event->error) {
        uint64_t *count = error_justify(scenario, world, event->error->status);
        require(world, count, "request %" PRIu64 " failed for no reason: %s", scenario->id,
                event->error->message);
        ++*count;
        if (event->error->status != TROUPE_NO_MEMORY)
            remains_check(scenario, world);
        return;
    }
    uint64_t tokens = 0;
    for (uint32_t i = 0; i < scenario->request.choices; i++) {
        const struct expectation *choice = &scenario->choices[i];
        require(world, choice->finish_reason && choice->tokens_seen == choice->token_count,
                "wrong output: request %" PRIu64 " succeeded without all of it", scenario->id);
        tokens += choice->token_count;
        world->tally->stop_strings +=
            choice->text_size + 1 < choice->token_count && scenario->request.stop_count;
    }
    world->tally->masked_requests += scenario->request.one_of != NULL;
    const troupe_usage *usage = event->usage;
    bool may_hit = world->engine->config.limits.prefix_cache && !scenario->has_own_salt;
    require(world,
            usage->output_tokens == tokens &&
                usage->prompt_tokens == scenario->request.prompt_token_count &&
                usage->cached_tokens < (may_hit ? usage->prompt_tokens : 1),
            "request %" PRIu64 " has the wrong usage", scenario->id);
}

void scenario_check(struct scenario *scenario, struct world *world, const troupe_event *event)
{
    bool in_order = event->id == scenario->id && event->number == scenario->event_count++ &&
                    !scenario->has_finished;
    bool is_right = true;
    if (event->kind == TROUPE_EVENT_STARTED) {
        in_order &= !scenario->has_started && !scenario->is_too_long;
        scenario->has_started = true;
    } else if (event->kind == TROUPE_EVENT_PROMPT_SCORED) {
        in_order &=
            scenario->has_started && !scenario->has_scores && scenario->request.prompt_logprobs;
        scenario->has_scores = true;
        is_right = output_matches(&scenario->scores, event->output) &&
                   scenario->scores.tokens_seen == scenario->scores.token_count;
    } else if (event->kind == TROUPE_EVENT_OUTPUT) {
        in_order &=
            scenario->has_started && scenario->has_scores == scenario->request.prompt_logprobs;
        is_right = output_matches(&scenario->choices[event->output->choice], event->output);
    } else {
        scenario->has_finished = true;
        finish_check(scenario, world, event);
    }
    require(world, in_order, "request %" PRIu64 " got event %d out of turn", scenario->id,
            event->kind);
    require(world, is_right, "wrong output: request %" PRIu64 " differs from its run alone",
            scenario->id);
    world_note(world, event->id * 8 + event->kind);
}
