/* The form in which a template expects a conversation, learnt by rendering samples. */
#pragma once

#include "text/chat/probe.h"

/* The keys under which an assistant's message may have its reasoning. Ends with NULL. */
extern const char *const reasoning_keys[];

struct template_traits {
    bool has_developer_role;
    bool lacks_system_role; /* refuses or drops even a first system message */
    bool lacks_tool_role;   /* refuses or drops a tool's result */
    bool hides_tools;       /* accepts the probe's tools, but does not show them */
    bool shows_second_system;
    bool needs_system_first; /* refuses or drops one of two system messages that are apart */
    bool needs_alternation;  /* refuses two messages in a row from the user */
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
    bool takes_thinking_parts;    /* reads reasoning only from a part of the content */
    bool takes_text_as_reasoning; /* beside a call, so that it refuses the two together */
    bool drops_call_reasoning;    /* even if only the call's result follows */
    bool shows_text_after_results; /* and ends the turn there, so that the model cannot answer */
    bool shows_one_call;           /* refuses or drops a message's second call */
    bool needs_short_ids;          /* of nine letters and digits, as Mistral's */
    bool writes_own_ids;           /* of the form functions.NAME:N, but only for the calls */
    bool needs_result_names;       /* a tool's result must name the tool */
    bool needs_whole_tools;        /* a tool must have a description and parameters */
};

struct template_traits template_traits_find(struct probe *probe);
