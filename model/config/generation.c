/* Reads generation settings, with the defaults of transformers' `generate`. */
#include "model/config/generation.h"

#include <math.h>

#include "model/config/setting.h"

static bool end_token_add(struct model_config *config, const json_t *id, struct error *error)
{
    double token = json_number_value(id);
    if (!json_is_number(id) || token != floor(token))
        return error_set(error, TROUPE_CORRUPT,
                         "eos_token_id must be a token id, or a list of ids");
    /* Real files hold -1 and other ids that the model can never produce. */
    if (token < 0 || token >= config->shape.vocabulary)
        return true;
    for (uint32_t i = 0; i < config->end_token_count; i++)
        if (config->end_tokens[i] == token)
            return true;
    if (config->end_token_count == MODEL_MAX_END_TOKENS)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "eos_token_id brings the end tokens to more than %d. Pass the rest as a "
                         "request's stop tokens",
                         MODEL_MAX_END_TOKENS);
    config->end_tokens[config->end_token_count++] = (int32_t)token;
    return true;
}

bool generation_end_tokens_read(struct model_config *config, const json_t *file,
                                struct error *error)
{
    const json_t *ids = setting_find(file, "eos_token_id");
    if (ids && !json_is_array(ids))
        return end_token_add(config, ids, error);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!end_token_add(config, json_array_get(ids, i), error))
            return false;
    return true;
}

static bool draw_settings_read(struct model_config *config, const json_t *file, struct error *error)
{
    double temperature = 1;
    double top_p = 1;
    double min_p = 0;
    uint32_t top_k = 50;
    /* Files written for vLLM turn top_k off with -1. */
    if (json_number_value(setting_find(file, "top_k")) == -1)
        top_k = 0;
    else if (!setting_count(file, "top_k", 0, INT32_MAX, &top_k, error))
        return false;
    if (!setting_up_to(file, "temperature", 1000, &temperature, error) ||
        !setting_up_to(file, "top_p", 1, &top_p, error) ||
        !setting_up_to(file, "min_p", 1, &min_p, error))
        return false;

    /* A top_p of 0 keeps one token in transformers, but in a request it would keep all. */
    if (temperature == 0 || top_p == 0)
        return true;
    config->temperature = (float)temperature;
    config->top_k = top_k;
    config->top_p = top_p == 1 ? 0 : (float)top_p;
    config->min_p = (float)min_p;
    return true;
}

bool generation_sampling_read(struct model_config *config, const json_t *file, struct error *error)
{
    bool draws = false;
    double penalty = 1;
    if (!setting_flag(file, "do_sample", &draws, error) ||
        !setting_positive(file, "repetition_penalty", &penalty, error))
        return false;
    /* The penalty applies to greedy decoding too. */
    config->repetition_penalty = penalty == 1 ? 0 : (float)penalty;
    return !draws || draw_settings_read(config, file, error);
}
