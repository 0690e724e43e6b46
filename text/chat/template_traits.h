/* The form in which a template takes a conversation, as its renderings of samples show. */
#pragma once

#include "text/chat/probe.h"

/* Where an assistant's message may have its reasoning. The last is NULL. */
extern const char *const reasoning_keys[];

struct template_traits {
    bool has_developer_role;
    bool shows_second_system;
    /* It puts the system prompt and a blank line before the last message, if that is a user's, and
     * otherwise leaves the system prompt out. */
    bool needs_user_last;
    bool shows_names; /* of a user's message */
    bool shows_calls;
    bool shows_text_beside_calls;
    bool takes_argument_objects;  /* and not JSON in a string */
    bool calls_need_null_content; /* it finds calls by `content is none` */
    const char *reasoning_key;    /* the one that it reads, or NULL if no sample showed any */
};

struct template_traits template_traits_find(struct probe *probe);
/* Renders a question and a call of the sample tool, in the form that the traits ask for. */
const char *template_traits_render_call(const struct template_traits *traits, struct probe *probe);
