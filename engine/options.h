/* Turns a host's options into the engine's limits and settings. */
#pragma once

#include <string.h>

#include "actors/config.h"
#include "actors/executor/rank.h"
#include "model/model.h"

/* For an option that is a word, and may be NULL. */
static inline bool option_is(const char *value, const char *word)
{
    return value && strcmp(value, word) == 0;
}

static inline bool option_is_auto(const char *value)
{
    return !value || option_is(value, "auto");
}

/* All that can be checked before a file is opened. */
bool options_check(const troupe_options *options, struct error *error);

/* The limits that are known before the device is opened. limits->ranks must be set already. */
bool options_resolve_limits(struct limits *limits, const troupe_options *options,
                            const struct model *model, bool on_cpu, struct error *error);
/* Once limits->kv_blocks is known: lowers max_context to what the pool can serve, or fails if the
 * host asked for more. */
bool options_fit_context(struct limits *limits, const troupe_options *options, struct error *error);

struct rope_warning {
    char text[192]; /* empty if there is nothing to say */
};

/* Why the model's RoPE ends the context sooner than the model's card may say. */
struct rope_warning options_rope_warning(const struct model_config *model, uint32_t context);

/* The configuration of every rank. Its drawable_tokens is the model's whole vocabulary. */
struct rank_config options_rank_config(const troupe_options *options,
                                       const struct model_config *model,
                                       const struct device_limits *limits, uint32_t ranks);
/* The threads for each of `local_ranks` ranks on this host. */
uint32_t options_thread_share(const troupe_options *options, uint32_t local_ranks);

struct timeouts options_timeouts(const troupe_options *options, bool on_cpu);
struct transports options_transports(const troupe_options *options, bool on_cpu);
uint64_t options_silence_ns(const troupe_options *options);

/* False for "auto", leaving `dtype` as it is. */
bool options_dtype(const troupe_options *options, enum dtype *dtype);
bool options_round_to_fp8(const troupe_options *options);
bool options_kv_is_fp8(const troupe_options *options);
struct resume_costs options_resume_costs(const troupe_options *options, const struct model *model,
                                         const struct device_info *device);
