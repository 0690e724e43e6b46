/* Each reader spells its value in Troupe's terms, and leaves the checks to Troupe's own flag. */
#include "cli/settings/vllm_values.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/base/console.h"

/* ---- The engine ------------------------------------------------------------------------------ */

/* In vLLM, 1k is 1000 and 1K is 1024. */
bool vllm_read_count(struct settings *settings, const struct flag *ours, const char *value,
                     struct failure *failure)
{
    static const char units[] = "kmgt";
    char *rest;
    double number = strtod(value, &rest);
    const char *unit =
        rest > value && strlen(rest) == 1 ? strchr(units, tolower((unsigned char)*rest)) : NULL;
    if (unit) {
        number *= pow(*unit == *rest ? 1000 : 1024, (double)(unit - units + 1));
        value = settings_keep(settings, "%.0f", number);
    }
    return flag_set(ours, settings, value, failure);
}

bool vllm_read_gibibytes(struct settings *settings, const struct flag *ours, const char *value,
                         struct failure *failure)
{
    return flag_set(ours, settings, settings_keep(settings, "%sGiB", value), failure);
}

bool vllm_read_opposite(struct settings *settings, const struct flag *ours, const char *value,
                        struct failure *failure)
{
    return flag_set(ours, settings, value, failure) &&
           flag_set(ours, settings, strcmp(value, "true") == 0 ? "false" : "true", failure);
}

bool vllm_read_kv_dtype(struct settings *settings, const struct flag *ours, const char *value,
                        struct failure *failure)
{
    return flag_set(ours, settings, strcmp(value, "fp8_e4m3") == 0 ? "fp8" : value, failure);
}

bool vllm_read_load_format(struct settings *settings, const struct flag *ours, const char *value,
                           struct failure *failure)
{
    if (strcmp(value, "dummy") == 0)
        return flag_set(ours, settings, "true", failure);
    return fail_usage(failure, "Troupe reads safetensors files, and not \"%s\"", value);
}

static bool number_set(struct settings *settings, const struct flag *flag, const char *key,
                       const json_t *value, struct failure *failure)
{
    if (!json_is_number(value))
        return fail_usage(failure, "\"%s\" must be a number", key);
    const char *text = settings_keep(settings, "%.15g", json_number_value(value));
    return flag_set(flag, settings, text, failure) || fail_wrap(failure, "\"%s\"", key);
}

/* Drafts change no result, so the model can run without those that Troupe lacks. */
bool vllm_read_speculation(struct settings *settings, const struct flag *ours, const char *value,
                           struct failure *failure)
{
    static const char count[] = "num_speculative_tokens";
    json_t *config = json_parse_object(value, strlen(value), failure);
    if (!config)
        return false;
    const char *method = json_c_string(json_object_get(config, "method"));
    bool is_ngram = method && strncmp(method, "ngram", 5) == 0;
    bool ok =
        !is_ngram || number_set(settings, ours, count, json_object_get(config, count), failure);
    if (!is_ngram)
        console_log(TROUPE_LOG_WARNING,
                    "--speculative-config has no effect: Troupe drafts only by the method ngram");
    json_decref(config);
    return ok;
}

/* ---- The model ------------------------------------------------------------------------------- */

bool vllm_read_revision(struct settings *settings, const struct flag *ours, const char *value,
                        struct failure *failure)
{
    (void)ours, (void)failure;
    settings->vllm.revision = value;
    return true;
}

static bool variable_set(const char *name, const char *value, struct failure *failure)
{
    return setenv(name, value, true) == 0 || fail(failure, TROUPE_SYSTEM, "cannot set %s", name);
}

bool vllm_read_download_folder(struct settings *settings, const struct flag *ours,
                               const char *value, struct failure *failure)
{
    (void)settings, (void)ours;
    return variable_set("HF_HUB_CACHE", value, failure);
}

bool vllm_read_token(struct settings *settings, const struct flag *ours, const char *value,
                     struct failure *failure)
{
    (void)settings, (void)ours;
    return variable_set("HF_TOKEN", value, failure);
}

bool vllm_read_rope_scaling(struct settings *settings, const struct flag *ours, const char *value,
                            struct failure *failure)
{
    return flag_set(ours, settings, settings_keep(settings, "{\"rope_scaling\": %s}", value),
                    failure);
}

bool vllm_read_rope_theta(struct settings *settings, const struct flag *ours, const char *value,
                          struct failure *failure)
{
    return flag_set(ours, settings, settings_keep(settings, "{\"rope_theta\": %s}", value),
                    failure);
}

bool vllm_read_generation_config(struct settings *settings, const struct flag *ours,
                                 const char *value, struct failure *failure)
{
    (void)ours;
    settings->vllm.has_neutral_sampling = strcmp(value, "vllm") == 0;
    return settings->vllm.has_neutral_sampling || strcmp(value, "auto") == 0 ||
           fail_usage(failure, "expected auto or vllm. Give other defaults as flags, such as "
                               "--temperature");
}

static bool sampling_member_set(struct settings *settings, const char *key, const json_t *value,
                                struct failure *failure)
{
    bool is_limit = strcmp(key, "max_new_tokens") == 0;
    const struct flag *flag = flag_find(is_limit ? "max-output" : key);
    if (!flag || (!is_limit && flag->group != GROUP_SAMPLING) ||
        !(flag->group & settings->command->groups))
        return fail_usage(failure, "\"%s\" is not supported", key);
    if (flag == flag_find("top-k") && json_number_value(value) == -1)
        return flag_set(flag, settings, "0", failure);
    return number_set(settings, flag, key, value, failure);
}

bool vllm_read_sampling(struct settings *settings, const struct flag *ours, const char *value,
                        struct failure *failure)
{
    (void)ours;
    json_t *config = json_parse_object(value, strlen(value), failure);
    bool ok = config;
    const char *key;
    json_t *member;
    json_object_foreach(config, key, member)
    {
        ok = ok && sampling_member_set(settings, key, member, failure);
    }
    json_decref(config);
    return ok;
}

/* ---- TLS ------------------------------------------------------------------------------------- */

bool vllm_read_client_authority(struct settings *settings, const struct flag *ours,
                                const char *value, struct failure *failure)
{
    (void)ours, (void)failure;
    settings->vllm.client_authority_path = value;
    return true;
}

/* The values are those of Python's ssl.CERT_NONE and ssl.CERT_REQUIRED. */
bool vllm_read_certificate_rule(struct settings *settings, const struct flag *ours,
                                const char *value, struct failure *failure)
{
    (void)ours;
    settings->vllm.requires_client_certificate = strcmp(value, "2") == 0;
    return settings->vllm.requires_client_certificate || strcmp(value, "0") == 0 ||
           fail_usage(failure, "expected 0, or 2 to require a certificate of every client");
}

/* ---- Once every flag is read ----------------------------------------------------------------- */

static bool client_authority_finish(struct settings *settings, struct failure *failure)
{
    const struct vllm_settings *vllm = &settings->vllm;
    if (vllm->requires_client_certificate && vllm->client_authority_path)
        return flag_set(flag_find("tls-client-ca"), settings, vllm->client_authority_path, failure);
    if (vllm->client_authority_path)
        console_log(TROUPE_LOG_WARNING, "--ssl-ca-certs has no effect without --ssl-cert-reqs 2");
    return !vllm->requires_client_certificate || settings->server.client_authority_path ||
           fail_usage(failure, "--ssl-cert-reqs 2 needs the authorities, in --ssl-ca-certs");
}

static bool neutral_sampling_set(struct settings *settings, struct failure *failure)
{
    static const struct {
        const char *name;
        const char *value;
    } neutral[] = {
        {"temperature", "1"},        {"top-k", "0"}, {"top-p", "1"}, {"min-p", "0"},
        {"repetition-penalty", "1"},
    };
    for (size_t i = 0; i < sizeof neutral / sizeof *neutral; i++) {
        const struct flag *flag = flag_find(neutral[i].name);
        if (!flag_was_given(flag, settings) && !flag_set(flag, settings, neutral[i].value, failure))
            return false;
    }
    return true;
}

/* Clients still name the model without its revision. */
static void revision_finish(struct settings *settings)
{
    const char *model = settings->options.model;
    if (access(model, F_OK) == 0) {
        console_log(TROUPE_LOG_WARNING, "--revision has no effect: %s is a folder", model);
        return;
    }
    if (!settings->server.names.count)
        settings->server.names = (struct text_list){{model}, 1};
    settings->options.model = settings_keep(settings, "%s@%s", model, settings->vllm.revision);
}

bool vllm_values_finish(struct settings *settings, struct failure *failure)
{
    if (settings->vllm.revision)
        revision_finish(settings);
    return client_authority_finish(settings, failure) &&
           (!settings->vllm.has_neutral_sampling || neutral_sampling_set(settings, failure));
}
