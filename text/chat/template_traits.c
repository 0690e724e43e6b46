/* Renders one sample chat for each trait. */
#include "text/chat/template_traits.h"

#include <string.h>

#define SYSTEM SAMPLE_MESSAGE("system", "Zqrule")
#define LATE_SYSTEM SAMPLE_MESSAGE("system", "Zqlate")
#define ANSWER SAMPLE_MESSAGE("assistant", "Zqanswer")
#define NAMED_QUESTION "{\"role\": \"user\", \"name\": \"Zqname\", \"content\": \"Zqask\"}"
#define RESULT_WITH(members) "{\"role\": \"tool\", \"content\": \"Zqresult\", " members "}"
#define RESULT_ID "\"tool_call_id\": \"123456789\""
#define RESULT RESULT_WITH(RESULT_ID ", \"name\": \"" SAMPLE_TOOL_NAME "\"")
/* A format whose argument is the call's arguments. */
#define ONE_CALL(id, name)                                                          \
    "{\"id\": \"" id "\", \"type\": \"function\", \"function\": {\"name\": \"" name \
    "\", \"arguments\": %s}}"
/* A format whose arguments are the content, each call's arguments, and the key for reasoning. */
#define CALLS(calls)                                                                   \
    "{\"role\": \"assistant\", \"content\": %s, \"tool_calls\": [" calls "], \"%s\": " \
    "\"Zqthought\"}"
#define CALL CALLS(ONE_CALL("123456789", SAMPLE_TOOL_NAME))
#define ARGUMENTS_STRING "\"{\\\"key\\\": \\\"" SAMPLE_VALUE "\\\"}\""
#define NO_REASONING "unread"

const char *const reasoning_keys[] = {"reasoning_content", "reasoning", "thinking", NULL};

static const char *call_content(const struct template_traits *traits)
{
    return traits->calls_need_null_content ? "null" : "\"\"";
}

static const char *call_arguments(const struct template_traits *traits)
{
    return traits->takes_argument_objects ? SAMPLE_ARGUMENTS : ARGUMENTS_STRING;
}

static const char *call_render(const struct template_traits *traits, struct probe *probe)
{
    return probe_render(probe, SAMPLE_QUESTION "," CALL, call_content(traits),
                        call_arguments(traits), NO_REASONING);
}

/* The template must mention the role, since some templates print whatever role they are given. */
static bool has_developer_role(struct probe *probe)
{
    return (chat_template_mentions(probe->template, "'developer'") ||
            chat_template_mentions(probe->template, "\"developer\"")) &&
           strstr(probe_render(probe, SAMPLE_MESSAGE("developer", "Zqrule") "," SAMPLE_QUESTION),
                  "Zqrule");
}

/* With tools, Llama 3's template treats the message after the system prompt as a user's, whatever
 * its role. */
static bool shows_second_system(struct probe *probe)
{
    probe_render(probe, SYSTEM "," SAMPLE_MESSAGE("user", "Zqmore") "," SAMPLE_QUESTION);
    struct buffer as_user = probe_take_text(probe);
    const char *text =
        probe_render(probe, SYSTEM "," SAMPLE_MESSAGE("system", "Zqmore") "," SAMPLE_QUESTION);
    bool is_as_user = as_user.size > 0 && strcmp(text, as_user.bytes) == 0;
    buffer_free(&as_user);
    return strstr(text, "Zqrule") && strstr(text, "Zqmore") && !is_as_user;
}

static bool needs_user_last(struct probe *probe)
{
    const char *text = probe_render(probe, SYSTEM "," SAMPLE_QUESTION "," ANSWER);
    return *text && !strstr(text, "Zqrule") &&
           strstr(probe_render(probe, SYSTEM "," SAMPLE_QUESTION "," ANSWER
                                             "," SAMPLE_MESSAGE("user", "Zqlast")),
                  "Zqrule\n\nZqlast");
}

/* Finds how the template wants a call, trying transformers' form first. A template that expects a
 * string prints an object as a Python dict, which shows that the form is wrong. */
static void call_form_find(struct template_traits *traits, struct probe *probe)
{
    for (int form = 0; form < 4; form++) {
        traits->takes_argument_objects = form % 2 == 0;
        traits->calls_need_null_content = form >= 2;
        const char *text = call_render(traits, probe);
        traits->shows_calls = strstr(text, SAMPLE_VALUE) && !strstr(text, "{'key': '" SAMPLE_VALUE);
        if (traits->shows_calls)
            return;
    }
    traits->takes_argument_objects = true;
    traits->calls_need_null_content = false;
}

/* Most templates show reasoning only in the last turn, and some only beside a call. */
static const char *reasoning_key_find(const struct template_traits *traits, struct probe *probe)
{
    for (const char *const *key = reasoning_keys; *key; key++) {
        if (strstr(probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT, call_content(traits),
                                call_arguments(traits), *key),
                   "Zqthought") ||
            strstr(probe_render(probe,
                                SAMPLE_QUESTION ", {\"role\": \"assistant\", \"content\": "
                                                "\"Zqanswer\", \"%s\": \"Zqthought\"}",
                                *key),
                   "Zqthought"))
            return *key;
    }
    return NULL;
}

static void role_order_find(struct template_traits *traits, struct probe *probe)
{
    if (!*probe_render(probe, SAMPLE_QUESTION "," ANSWER "," SAMPLE_QUESTION))
        return;
    traits->needs_alternation = !*probe_render(probe, SAMPLE_QUESTION "," SAMPLE_QUESTION);
    const char *text = probe_render(probe, SYSTEM "," SAMPLE_QUESTION "," ANSWER "," LATE_SYSTEM
                                                  "," SAMPLE_QUESTION);
    traits->needs_system_first = !strstr(text, "Zqrule") || !strstr(text, "Zqlate");
}

static bool lacks_tool_role(const struct template_traits *traits, struct probe *probe)
{
    if (traits->shows_calls)
        return !strstr(probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT,
                                    call_content(traits), call_arguments(traits), NO_REASONING),
                       "Zqresult");
    return !strstr(probe_render(probe, SAMPLE_QUESTION "," ANSWER "," RESULT), "Zqresult");
}

static bool takes_thinking_parts(struct probe *probe)
{
    const char *text = probe_render(
        probe, SAMPLE_QUESTION
        ", {\"role\": \"assistant\", \"content\": [{\"type\": \"thinking\", "
        "\"thinking\": \"Zqthought\"}, {\"type\": \"text\", \"text\": \"Zqanswer\"}]}");
    /* A template that prints the whole list shows the texts too, but in quotes. */
    return strstr(text, "Zqthought") && strstr(text, "Zqanswer") && !strstr(text, "Zqthought'") &&
           !strstr(text, "Zqthought\"");
}

static void call_text_find(struct template_traits *traits, struct probe *probe)
{
    if (!traits->reasoning_key || !traits->shows_text_beside_calls)
        return;
    const char *text = probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT, "\"Zqbeside\"",
                                    call_arguments(traits), traits->reasoning_key);
    const char *result = strstr(text, "Zqresult");
    traits->takes_text_as_reasoning = !*text;
    traits->shows_text_after_results = result && strstr(result, "Zqbeside");
    text = probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT, call_content(traits),
                        call_arguments(traits), traits->reasoning_key);
    traits->drops_call_reasoning = !strstr(text, "Zqthought");
}

/* Each sample differs in one way from a call and result that the template accepts. */
static void call_history_find(struct template_traits *traits, struct probe *probe)
{
    const char *content = call_content(traits);
    const char *arguments = call_arguments(traits);
    const char *text =
        probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT, content, arguments, NO_REASONING);
    if (!traits->shows_calls || !strstr(text, "Zqresult"))
        return;
    traits->writes_own_ids = strstr(text, "functions." SAMPLE_TOOL_NAME ":0") != NULL;
    bool says_unknown = strstr(text, "unknown");
    text = probe_render(probe, SAMPLE_QUESTION "," CALL "," RESULT_WITH(RESULT_ID), content,
                        arguments, NO_REASONING);
    traits->needs_result_names = !*text || (!says_unknown && strstr(text, "unknown"));
    traits->needs_short_ids = !*probe_render(
        probe, SAMPLE_QUESTION "," CALLS(ONE_CALL("call_1", SAMPLE_TOOL_NAME)) "," RESULT, content,
        arguments, NO_REASONING);
    text = probe_render(probe,
                        SAMPLE_QUESTION "," CALLS(ONE_CALL(
                            "123456789", SAMPLE_TOOL_NAME) "," ONE_CALL("Zqsecond1", "Zqsecond")),
                        content, arguments, arguments, NO_REASONING);
    traits->shows_one_call = !strstr(text, "Zqsecond");
    call_text_find(traits, probe);
}

static bool needs_whole_tools(struct probe *probe)
{
    probe->tools_json =
        "[{\"type\": \"function\", \"function\": {\"name\": \"" SAMPLE_TOOL_NAME "\"}}]";
    bool is_refused = !*probe_render(probe, SAMPLE_QUESTION);
    probe->tools_json = NULL;
    return is_refused;
}

/* A template may read a tool only without OpenAI's wrapping. */
static bool shows_tools(struct probe *probe)
{
    if (strstr(probe_render(probe, SAMPLE_QUESTION), SAMPLE_TOOL_NAME))
        return true;
    probe->tools_json = "[{\"name\": \"" SAMPLE_TOOL_NAME "\"}]";
    bool is_shown = strstr(probe_render(probe, SAMPLE_QUESTION), SAMPLE_TOOL_NAME);
    probe->tools_json = NULL;
    return is_shown;
}

struct template_traits template_traits_find(struct probe *probe)
{
    struct template_traits traits = {.takes_argument_objects = true};
    probe->ends_turn = false;
    if (!*probe_render(probe, SAMPLE_QUESTION))
        return traits;
    traits.hides_tools = probe->has_tools && !shows_tools(probe);
    traits.has_developer_role = has_developer_role(probe);
    traits.lacks_system_role = !traits.has_developer_role &&
                               !strstr(probe_render(probe, SYSTEM "," SAMPLE_QUESTION), "Zqrule");
    traits.shows_second_system = shows_second_system(probe);
    traits.shows_names = strstr(probe_render(probe, NAMED_QUESTION), "Zqname") != NULL;
    traits.needs_whole_tools = needs_whole_tools(probe);
    role_order_find(&traits, probe);
    probe->ends_turn = true;
    traits.needs_user_last = needs_user_last(probe);
    call_form_find(&traits, probe);
    traits.takes_argument_strings =
        strstr(probe_render(probe, SAMPLE_QUESTION "," CALL, call_content(&traits),
                            ARGUMENTS_STRING, NO_REASONING),
               SAMPLE_ARGUMENTS) != NULL;
    traits.shows_text_beside_calls =
        strstr(probe_render(probe, SAMPLE_QUESTION "," CALL, "\"Zqbeside\"",
                            call_arguments(&traits), NO_REASONING),
               "Zqbeside") != NULL;
    traits.reasoning_key = reasoning_key_find(&traits, probe);
    traits.takes_thinking_parts = !traits.reasoning_key && takes_thinking_parts(probe);
    traits.lacks_tool_role = lacks_tool_role(&traits, probe);
    call_history_find(&traits, probe);
    return traits;
}
