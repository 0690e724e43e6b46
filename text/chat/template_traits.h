/* The form in which a template expects a conversation, learnt by rendering samples. */
#pragma once

#include "text/chat/probe.h"

/* The keys under which an assistant's message may have its reasoning. Ends with NULL. */
extern const char *const reasoning_keys[];

struct template_traits {
    bool has_developer_role;
    bool shows_second_system;
    /* The template puts the system prompt and a blank line before the last message, if that is a
     * user's. Otherwise it leaves the system prompt out. */
    bool needs_user_last;
    bool shows_names; /* shows the name in a user's message */
    bool shows_calls;
    bool shows_text_beside_calls;
    bool takes_argument_objects;  /* arguments are an object, not JSON in a string */
    bool takes_argument_strings;  /* it writes such a string as it is; both may hold */
    bool calls_need_null_content; /* detects calls by `content is none` */
    const char *reasoning_key;    /* the key that it reads, or NULL if no sample showed reasoning */
};

struct template_traits template_traits_find(struct probe *probe);
/* Renders a question and a call of the sample tool, in the form that the traits ask for. */
const char *template_traits_render_call(const struct template_traits *traits, struct probe *probe);
