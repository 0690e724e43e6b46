/* One simulated request: what it asks, what it would get alone, and the check of each event. */
#pragma once

#include "tests/simulator/world.h"

enum {
    SCENARIO_MAX_CHOICES = 3,
    SCENARIO_WORDS = 6,
    SCENARIO_MAX_WORD = 12,
    SCENARIO_MAX_PROMPT = TOY_MAX_CONTEXT + 4,
};

/* A choice, or the prompt's scores. */
struct expectation {
    int32_t tokens[SCENARIO_MAX_PROMPT];
    float logprobs[SCENARIO_MAX_PROMPT];
    char text[SCENARIO_MAX_PROMPT];
    uint32_t token_count;
    uint32_t text_size;                 /* a stop string lies beyond it */
    troupe_finish_reason finish_reason; /* none if its logits stop being finite first */
    uint32_t tokens_seen;
    uint32_t text_seen;
};

struct scenario {
    troupe_request request;
    int32_t prompt[SCENARIO_MAX_PROMPT];
    char stop[4];
    const char *stops[1];
    int32_t stop_token;
    troupe_logit_bias favourite;                       /* a bias of 0 if it has none */
    char words[SCENARIO_WORDS][SCENARIO_MAX_WORD + 1]; /* of which the output may have to be one */
    const char *one_of[SCENARIO_WORDS];
    char salt[24];
    bool has_own_salt;

    struct expectation choices[SCENARIO_MAX_CHOICES];
    struct expectation scores;
    bool is_too_long;
    bool meets_poison;
    bool is_lethal;

    troupe_id id; /* 0 until it is accepted */
    uint64_t deadline_ns;
    uint32_t event_count;
    bool is_cancelled;
    bool has_started;
    bool has_scores;
    bool has_finished;
};

/* `earlier` may be NULL. If not, this one may repeat part of its prompt or continue its answer. */
void scenario_pick(struct scenario *scenario, struct world *world, const struct scenario *earlier);
/* Another prompt with the fields of `shared`, as an item of a list has. */
void scenario_pick_item(struct scenario *scenario, struct world *world,
                        const struct scenario *shared);
/* Puts the token that kills a rank in its prompt. */
void scenario_make_lethal(struct scenario *scenario, struct world *world);
void scenario_check(struct scenario *scenario, struct world *world, const troupe_event *event);
