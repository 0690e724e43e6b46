/* Renders a sample for each role with a string, and with a list if the string is not shown. */
#include "text/chat/content_form.h"

#include <string.h>

#include "runtime/integer.h"
#include "text/chat/probe.h"

#define TEXT "Zqtext"
#define EARLIER_TURNS SAMPLE_QUESTION "," SAMPLE_MESSAGE("assistant", "Zqanswer") ","

/* A sample uses only its own role, and those of the samples above it. */
static const struct {
    enum chat_role role;
    const char *messages;
} samples[] = {
    {CHAT_ROLE_USER, SAMPLE_MESSAGE("user", TEXT)},
    {CHAT_ROLE_SYSTEM, SAMPLE_MESSAGE("system", TEXT) "," SAMPLE_QUESTION},
    {CHAT_ROLE_DEVELOPER, SAMPLE_MESSAGE("developer", TEXT) "," SAMPLE_QUESTION},
    {CHAT_ROLE_ASSISTANT,
     SAMPLE_QUESTION "," SAMPLE_MESSAGE("assistant", TEXT) "," SAMPLE_QUESTION},
    {CHAT_ROLE_TOOL, EARLIER_TURNS SAMPLE_MESSAGE("tool", TEXT)},
};

bool content_form_find(struct chat_template *template, const troupe_allocator *allocator,
                       struct error *error)
{
    struct probe probe = probe_new(template, allocator);
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        if (strstr(probe_render(&probe, "%s", samples[i].messages), TEXT))
            continue;
        chat_template_wrap_content(template, samples[i].role, true);
        const char *text = probe_render(&probe, "%s", samples[i].messages);
        /* A template that prints the whole list shows the text too, but inside a dict. */
        bool prints_list = strstr(text, TEXT "'}") || strstr(text, TEXT "\"}");
        chat_template_wrap_content(template, samples[i].role, strstr(text, TEXT) && !prints_list);
    }
    return probe_end(&probe, error);
}
