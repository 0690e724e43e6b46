/* What the flags for the answer, sampling and the seed mean for a request. */
#include "cli/settings/request_defaults.h"

#include <string.h>

#include "cli/api/request.h"
#include "cli/base/alloc.h"
#include "cli/base/json_reals.h"
#include "cli/settings/flags.h"

troupe_request settings_request(const struct settings *settings)
{
    troupe_request request = settings->request;
    request.stop = settings->stop.strings;
    request.stop_count = settings->stop.count;
    request.has_seed = settings_gave(settings, &settings->request.seed);
    if (settings_gave(settings, &settings->request.top_p))
        request.top_p = request_top_p(request.top_p);
    return request;
}

static json_t *field_value(const struct flag *flag, const struct settings *settings)
{
    const void *value = (const char *)settings + flag->offset;
    if (flag->kind == FLAG_FLOAT)
        return json_real_of_float(*(const float *)value);
    if (flag->kind == FLAG_COUNT)
        return json_integer(*(const uint32_t *)value);
    if (flag->kind == FLAG_SEED)
        return json_integer((json_int_t)settings->request.seed);
    const struct text_list *list = value;
    json_t *strings = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(strings, json_string(list->strings[i]));
    return strings;
}

bool settings_check_stop(const struct settings *settings, struct failure *failure)
{
    for (size_t i = 0; i < settings->stop.count; i++) {
        json_t *text = json_string(settings->stop.strings[i]);
        if (!text)
            return fail_usage(failure, "--stop: the text is not UTF-8");
        json_decref(text);
    }
    return true;
}

json_t *settings_fields(const struct settings *settings)
{
    json_t *fields = alloc_check(json_object());
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!(flag->group & (GROUP_ANSWER | GROUP_SAMPLING | GROUP_SEED)) ||
            !flag_was_given(flag, settings))
            continue;
        SCOPED char *name = alloc_format("%s", flag->name);
        for (char *dash = name; (dash = strchr(dash, '-'));)
            *dash = '_';
        json_object_set_new(fields, name, field_value(flag, settings));
    }
    return fields;
}

void settings_override_sampling(const struct settings *settings, troupe_info *info)
{
    const troupe_request *flagged = &settings->request;
    troupe_request request = settings_request(settings);
    if (settings_gave(settings, &flagged->temperature))
        info->temperature = request.temperature;
    if (settings_gave(settings, &flagged->top_k))
        info->top_k = request.top_k;
    if (settings_gave(settings, &flagged->top_p))
        info->top_p = request.top_p;
    if (settings_gave(settings, &flagged->min_p))
        info->min_p = request.min_p;
    if (settings_gave(settings, &flagged->repetition_penalty))
        info->repetition_penalty = request.repetition_penalty;
}
