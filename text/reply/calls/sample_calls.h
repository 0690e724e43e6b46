/* Renders sample tool calls through a chat template, and cuts out what the model would write. */
#pragma once

#include "runtime/arena.h"
#include "text/reply/reply_markup.h"

/* A call whose texts need no escapes in JSON, and whose arguments are a JSON object. */
struct sample_call {
    const char *name;
    const char *arguments;
};

struct call_sampler {
    struct probe *probe;
    const struct template_traits *traits;
    const struct reply_markup *markup; /* for its reasoning markers */
    struct arena *arena;               /* holds every text that is returned */
    const char *answer_start; /* what the template writes from a question to a plain answer */
    const char *answer_end;   /* what it writes after that, without outer whitespace */
    const char *answer_tag;   /* the tag that ends an answer before another question, or "" */
    bool has_name_in_id;      /* give the calls ids as in call_format */
};

/* Renders a plain answer, to compare calls with. The probe must have `has_tools` set. */
struct call_sampler call_sampler_new(struct probe *probe, const struct template_traits *traits,
                                     const struct reply_markup *markup, struct arena *arena);

struct sample_turn {
    const char *text;    /* "" if the template refuses the calls */
    bool ends_as_answer; /* what followed the text also follows a plain answer */
};

/* The assistant's turn with these calls, without any empty reasoning, the end of a plain answer, or
 * outer whitespace. */
struct sample_turn call_sampler_render(const struct call_sampler *sampler,
                                       const struct sample_call *calls, size_t count);

/* A copy of the text from `start` to `end`. It is "" if `end` comes first, or if memory runs out,
 * which fails the arena. */
const char *call_sampler_copy(const struct call_sampler *sampler, const char *start,
                              const char *end);

/* The size of the start that two texts share, less any tag that it ends inside. */
size_t shared_markup_size(const char *first, const char *second);
/* The size of the tag, such as <tool_call> or [ARGS], that the text starts with, or 0. */
size_t tag_size(const char *text);
/* Moves `end` back over whitespace, but not past `start`. */
const char *space_trim_end(const char *start, const char *end);
