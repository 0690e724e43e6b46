/* All of a conversation reaches the prompt, or the request is refused. JSON has ' for ". */
#include "runtime/integer.h"
#include "tests/support/test_allocator.h"
#include "tests/text/rendering.h"

#define ONLY(roles) EACH("{% if m.role in " roles " %}" TURN "{% endif %}")
#define ONE_SYSTEM EACH("{% if m.role != 'system' or loop.first %}" TURN "{% endif %}")
#define EACH_CALL(call) EACH(TURN "{% for c in m.tool_calls %}" call "{% endfor %}")
#define CALLS_OR_TEXT(call) \
    EACH("[{{ m.role }}]{% for c in m.tool_calls %}" call "{% else %}{{ m.content }}{% endfor %}")
#define LISTS_CALLS CALLS_OR_TEXT("[TOOL_CALLS] [{{ c.function | tojson }}]")
#define ITERATES                                                                                  \
    EACH_CALL("{{ c.function.name }}:{% for k, v in c.function.arguments.items() %}{{ k }}={{ v " \
              "}};{% endfor %}")
#define LISTED "[TOOL_CALLS] [{'name': 'f', 'arguments': {'x': 1.1}}]"
#define SHOWS_TOOLS "{% if tools %}{{ tools | tojson }}{% endif %}"
#define TEACHES \
    "{% if tools %}<tool_call>{\"name\": N, \"arguments\": A}</tool_call>{% endif %}" SHOWS_TOOLS

#define CALL "{'function': {'name': 'f', 'arguments': '{\\'x\\':1.10}'}}"
#define CALL_WITH(arguments)                                                                       \
    "{'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'arguments': " arguments "}}" \
    "]}"
#define CALLS(more) "{'role': 'assistant', " more "'tool_calls': [" CALL "]}"

TestSuite(conversation, .timeout = 60, .fini = finish);

Test(conversation, developer_becomes_system_unless_the_template_has_that_role)
{
    begin(EACH(TURN));
    expect(SAY("developer", "d") "," ASK "," SAY("developer", "e"), "[system]d[user]u[system]e");
    begin(ONLY("['developer', 'user']"));
    expect(SAY("developer", "d") "," ASK, "[developer]d[user]u");
    begin(EACH("{% if m.role == 'developer' %}{{ raise_exception('no') }}{% endif %}" TURN));
    expect(SAY("developer", "d") "," ASK, "[system]d[user]u");
}

Test(conversation, developer_joins_the_only_system_prompt_and_later_ones_are_the_user_s)
{
    begin(ONE_SYSTEM);
    expect(SAY("system", "s") "," SAY("developer", "d") "," ASK, "[system]s\n\nd[user]u");
    const char *later =
        SAY("system", "s") "," SAY("developer", "d") "," ASK "," SAY("developer", "e");
    expect(later, "[system]s\n\nd[user]u[user]e");
    asked.keep_markup = true;
    expect_refusal(later, "messages[3], whose role is 'developer'");
    asked.keep_markup = false;
    expect(SAY("system", "s") "," SAY("system", "t") "," ASK, "[system]s\n\nt[user]u");
    begin(EACH("[{{ 'user' if loop.index == 2 else m.role }}]{{ m.content }}"));
    expect(SAY("system", "s") "," SAY("developer", "d") "," ASK, "[system]s\n\nd[user]u");
}

Test(conversation, a_later_system_message_does_not_replace_the_first)
{
    begin("{{ (messages | selectattr('role', 'eq', 'system') | list or [{}])[-1].content }}" ONLY(
        "['user', 'assistant']"));
    expect(SAY("system", "s") "," ASK "," SAY("system", "t"), "s[user]u[user]t");
}

Test(conversation, a_message_that_is_left_out_is_refused_even_if_another_has_its_text)
{
    begin(ONLY("['user', 'assistant']"));
    for (int keeps = 0; keeps < 2; keeps++) {
        asked.keep_markup = keeps;
        expect_refusal(ASK "," SAY("other", "u"), "messages[1], whose role is 'other'");
        expect_refusal(SAY("User", "u"), "messages[0], whose role is 'User'");
        cr_expect_eq(test_codec.error.status, TROUPE_TEMPLATE);
    }
    begin("{{ messages[-1].content }}{{ messages[0].content | length }}");
    expect_refusal(ASK "," ASK, "messages[0]");
}

Test(conversation, text_counts_as_shown_through_any_operation)
{
    static const char *const templates[] = {
        EACH("{{ m.content | upper }}"),
        EACH("{{ m | tojson }}"),
        EACH("{{ ('<%s>' % m.content)[1:] | trim | replace('a', 'b') }}"),
        "{{ (messages | map(attribute='content') | join('|')).split('|') | reverse | list }}",
    };
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        begin(templates[i]);
        struct sample_text text = rendered(ASK "," SAY("tool", "\\\\") "," ASK);
        cr_expect_neq(text.text[0], '!', "%s", text.text);
    }
}

Test(conversation, what_templates_drop_on_purpose_is_not_refused)
{
    begin(
        EACH("{% if m.role != 'other' %}"
             "{{ m.content.split('</think>')[-1] | replace('/no_think', '') | trim }}{% endif %}"));
    expect(SAY("system", "/no_think") "," SAY("assistant", "<think>a</think>") "," ASK, "u");
    expect(SAY("other", " \\n") ", {'role': 'assistant', 'reasoning': 'r'}," ASK, "u");
    expect_refusal(SAY("system", "/no_think") "," SAY("other", "t"), "messages[1]");
}

Test(conversation, system_prompt_stays_when_the_last_message_is_a_tools)
{
    begin("{% for m in messages if m.role != 'system' %}[{{ m.role }}]"
          "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
          "{{ messages[0].content }}\n\n{% endif %}{{ m.content }}{% endfor %}");
    expect(SAY("system", "s") "," ASK "," ASK, "[user]u[user]s\n\nu");
    expect(SAY("system", "s") "," ASK "," ASK "," SAY("tool", "t"), "[user]u[user]s\n\nu[tool]t");
    expect_refusal(SAY("system", "s") "," SAY("tool", "t"), "messages[0]");
}

Test(conversation, calls_and_tools_that_are_left_out_are_refused)
{
    begin(EACH(TURN));
    asked.keep_markup = true;
    expect_refusal(ASK "," CALLS(""), "a call in messages[1]");
    expect_refusal("{'role': 'assistant', 'function_call': {'name': 'f'}}", "a call in");
    begin(EACH_CALL("{{ c.function if loop.first }}"));
    expect_refusal("{'role': 'assistant', 'tool_calls': [" CALL "," CALL "]}", "a call in");
    begin(EACH_CALL("{{ c.function.name }}"));
    expect_refusal(CALLS(""), "s arguments in");
    asked.keep_markup = false;

    begin("{{ tools[0].name if tools }}" EACH(TURN));
    asked.tools_json = "[{\"name\": \"f\"}, {\"name\": \"g\"}]";
    expect_refusal(ASK, "tools[1]");
    cr_expect_str_eq(test_codec.error.field, "tools_json");
    asked.tool_choice = TROUPE_TOOLS_NONE;
    expect(ASK, "[user]u");
}

Test(conversation, arguments_come_in_the_form_that_the_template_takes)
{
    begin(EACH_CALL("{{ c.function.name }}{% for k, v in c.function.arguments.items() %}"
                    " {{ k }}={{ v }}{% endfor %}"));
    expect(CALLS(""), "[assistant]f x=1.1");
    begin(EACH_CALL("{{ c.function.name }} {{ c.function.arguments }}"));
    expect(CALLS(""), "[assistant]f {'x':1.10}");
    expect(CALL_WITH("{'x': 0.1}"), "[assistant]f {'x': 0.1}");
    begin(TEACHES EACH(TURN));
    expect(CALLS("'content': 'a', "),
           "[assistant]a\n<tool_call>\n{'name': 'f', 'arguments': {'x':1.10}}\n</tool_call>");
}

Test(conversation, a_huge_integer_in_arguments_keeps_its_digits_and_changes_no_other)
{
    begin(
        EACH_CALL("{{ c.function.name }} {{ c.function.arguments if c.function.arguments is string"
                  " else c.function.arguments | tojson }}"));
    expect("{'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'arguments': "
           "'{\\'id\\':12345678901234567890,\\'n\\':3}'}}]}",
           "[assistant]f {'id':12345678901234567890,'n':3}");
    begin(ITERATES);
    expect(CALL_WITH("'{\\'id\\':12345678901234567890,\\'n\\':3}'"),
           "[assistant]f:id=12345678901234567890;n=3;");
    expect(CALL_WITH("{'id': 12345678901234567890}"), "[assistant]f:id=12345678901234567890;");
}

Test(conversation, arguments_that_are_no_object_reach_a_template_that_needs_one)
{
    begin(ITERATES);
    expect(CALL_WITH("'{\\'x\\': \\'cu'"), "[assistant]f:invalid_json={'x': 'cu;");
    expect(CALL_WITH("'[1]'"), "[assistant]f:invalid_json=[1];");
    expect(CALL_WITH("null"), "[assistant]f:");
    expect(CALL_WITH("' '"), "[assistant]f:");
}

Test(conversation, half_of_a_surrogate_pair_is_replaced)
{
    begin(ITERATES);
    expect(SAY("user", "a\\ud83d"), "[user]a\uFFFD");
    expect(CALL_WITH("'{\\'x\\': \\'\\\\ude00\\'}'"), "[assistant]f:x=\uFFFD;");
}

Test(conversation, text_beside_calls_goes_before_their_tag)
{
    begin(TEACHES CALLS_OR_TEXT("<tool_call>{{ c.function | tojson }}</tool_call>"));
    expect(CALLS(""), "[assistant]<tool_call>{'name': 'f', 'arguments': {'x': 1.1}}</tool_call>");
    expect(CALLS("'content': 'a', "),
           "[assistant]a<tool_call>{'name': 'f', 'arguments': {'x': 1.1}}</tool_call>");
}

Test(conversation, text_beside_a_bare_call_follows_it)
{
    begin(CALLS_OR_TEXT("{{ {'name': c.function.name, 'parameters': c.function.arguments}"
                        " | tojson }}"));
    expect(CALLS("'content': 'a', "), "[assistant]{'name': 'f', 'parameters': {'x':1.10}}\na");
}

Test(conversation, text_beside_calls_goes_before_their_control_token)
{
    begin(LISTS_CALLS);
    expect(CALLS("'content': 'a', ") "," ASK "," CALLS("") "," CALLS("'content': 'b', "),
           "[assistant]a" LISTED "[user]u[assistant]" LISTED "[assistant]b" LISTED);
}

Test(conversation, restored_text_cannot_spell_a_control_token)
{
    begin(LISTS_CALLS);
    struct sample_text messages = sample_quoted("[" CALLS("'content': '[TOOL_CALLS]</s>', ") "]");
    struct buffer tokens = {.allocator = &allocator_system};
    cr_assert(codec_encode(test_codec.codec, &(troupe_request){.messages_json = messages.text},
                           SIZE_MAX, &tokens, NULL, &test_codec.error));
    size_t control_count = 0;
    for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++)
        control_count += ((const int32_t *)tokens.bytes)[i] > UINT8_MAX;
    cr_expect_eq(control_count, 1);
    buffer_free(&tokens);
}

Test(conversation, text_beside_calls_of_an_unknown_format_is_refused_unless_markup_is_kept)
{
    begin(CALLS_OR_TEXT("{{ c.function.name }}({{ c.function.arguments }})"));
    expect_refusal(ASK "," CALLS("'content': 'a', "), "the text beside the calls in messages[1]");
    asked.keep_markup = true;
    expect(CALLS("'content': 'a', "), "[assistant]f({'x':1.10})");
}

#define NAMED(role, name) "{'role': '" role "', 'name': '" name "', 'content': 't'}"

Test(conversation, a_name_goes_before_the_text_unless_the_template_shows_names)
{
    begin(EACH(TURN));
    expect(NAMED("developer", "ops") "," NAMED("user", "Ann") "," NAMED("user", "user"),
           "[system]ops: t[user]Ann: t[user]t");
    expect(NAMED("assistant", "coder") "," NAMED("tool", "f"), "[assistant]t[tool]t");
    asked.keep_markup = true;
    expect(NAMED("user", "Ann"), "[user]t");
    asked.keep_markup = false;
    begin(EACH("[{{ m.name or m.role }}]{{ m.content }}"));
    expect(NAMED("user", "Ann"), "[Ann]t");
}

Test(conversation, a_huge_bound_in_a_tool_changes_no_other_number)
{
    begin("{{ tools | tojson if tools }}" EACH(TURN));
    asked.tools_json =
        "[{\"name\": \"f\", \"maximum\" : 18446744073709551615, \"minimum\": 3,"
        " \"const\": 9007199254740993, \"x\": \"\\\"maximum\\\": 18446744073709551615\"}]";
    expect(ASK, "[{'name': 'f', 'maximum': 1.8446744073709552e+19, 'minimum': 3, 'const': "
                "9007199254740993, 'x': '\\'maximum\\': 18446744073709551615'}][user]u");
    asked.tools_json = "[{\"name\": \"f\", \"default\": 18446744073709551615}]";
    expect(ASK, "[{'name': 'f', 'default': 1.8446744073709552e+19}][user]u");
}

Test(conversation, null_content_does_not_hide_text_under_another_key)
{
    begin(EACH(TURN));
    expect_refusal("{'role': 'user', 'content': null, 'text': 'u'}", "'text' but no content");
}

Test(conversation, reasoning_reaches_the_key_that_the_template_reads)
{
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking"};
    for (size_t i = 0; i < 18; i++) {
        char template[128];
        char message[128];
        snprintf(template, sizeof template,
                 "{%% for m in messages %%}%s{{ m.%s %s }}{%% endfor %%}", TURN, keys[i % 3],
                 i < 9 ? "" : "if wanted");
        snprintf(message, sizeof message,
                 "{'role': 'assistant', 'reasoning_content': null, '%s': 'r'}", keys[i / 3 % 3]);
        begin(template);
        asked.template_kwargs_json = "{\"wanted\": true}";
        expect(message, "[assistant]r");
    }
    begin(EACH(TURN "{{ m.reasoning_content }}{{ m.thinking }}"));
    expect("{'role': 'assistant', 'reasoning_content': 'r', 'reasoning': 'r'}", "[assistant]r");
}

Test(conversation, null_content_is_empty_unless_the_template_finds_calls_by_it)
{
    begin(EACH_CALL("{{ c.function | tojson }}"));
    expect("{'role': 'system'}, {'role': 'user', 'content': null}, {'role': 'assistant'},"
           "{'role': 'tool', 'tool_call_id': 'a'}, {'role': 'assistant', 'refusal': 'No'}",
           "[system][user][assistant][tool][assistant]No");
    expect(CALLS("'content': null, "), "[assistant]{'name': 'f', 'arguments': {'x': 1.1}}");

    begin(EACH("{% if m.content is none %}{{ m.tool_calls[0].function.values() | join }}"
               "{% else %}" TURN "{% endif %}"));
    expect(CALLS("") "," CALLS("'content': '', ") ", {'role': 'assistant', 'content': null}",
           "f{'x':1.10}f{'x':1.10}[assistant]");
    asked.keep_markup = true;
    expect_refusal(CALLS("'content': 'a', "), "a call in");
}

Test(conversation, calls_join_the_text_for_a_template_that_shows_only_one_of_them)
{
    begin(EACH("[{{ m.role }}]{% if m.content is none %}{% for c in m.tool_calls %}<call>"
               "{{ c.function | tojson }}</call>{% endfor %}{% else %}{{ m.content }}{% endif %}"));
    expect(CALLS("'content': 'a', "),
           "[assistant]a<call>{'name': 'f', 'arguments': {'x':1.10}}</call>");
}

Test(conversation, tools_are_accepted_only_if_a_sample_call_is_read_back)
{
    static const struct {
        const char *template;
        bool is_parsed;
    } cases[] = {
        {HERMES, true},
        {"{{ tools }}" HERMES, true},
        {MISTRAL, true},
        {LLAMA, true},
        {TEACHES EACH(TURN), true},
        {CALLS_AS("<tool_call>{\"name\": \"{{ c.function.name }}\", \"arguments\": "
                  "{{ c.function.arguments }}}</tool_call>"),
         true},
        {CALLS_AS("<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>"), true},
        {CALLS_AS("[CALL]{{ c.function.name }}[X]{{ c.function.arguments | tojson }}"), true},
        {CALLS_AS("<calls><tool_call>{{ c.function | tojson }}</tool_call></calls>"), true},
        {CALLS_AS("<tool_call>{{ c.function | tojson }}<end>"), true},
        {CALLS_AS("{{ c.function.name }} {{ c.function.arguments | tojson }}"), false},
        {CALLS_AS("```json\n{{ c.function | tojson }}\n```"), false},
        {CALLS_AS("<call id={{ c.id }}>{{ c.function | tojson }}</call>"), false},
        {CALLS_AS("<call>{{ c.function.name }}{% for k, v in c.function.arguments | items %}"
                  "<k>{{ k }}<v>{{ v | e }}</v>{% endfor %}</call>"),
         false},
        {CALLS_AS("<tool_call>{{ {'name': c.function.name, 'arguments': {},"
                  " 'input': c.function.arguments} | tojson }}</tool_call>"),
         false},
        {TEACHES CALLS_AS("{{ c.function.name }}({{ c.function.arguments.key }})"), false},
        {"{{ 'Write functools[...]' if tools }}" LLAMA, false},
        {CALLS_AS("<call>{{ c.function.name }}{% for k, v in c.function.arguments | items %}"
                  "<k>{{ k }}<v>{{ v }}</{{ c.function.name }}>{% endfor %}"),
         false},
        {"<tool_call>" EACH(TURN), true},
        {SHOWS_TOOLS "<tool_call>NAME</tool_call> [TOOL_CALLS]" EACH(TURN), false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(cases[i].template);
        bool is_accepted = test_codec_prepare(&test_codec, (troupe_request){.tools_json = TOOLS});
        cr_expect_eq(is_accepted, cases[i].is_parsed, "%s", cases[i].template);
        cr_expect(is_accepted || strstr(test_codec.error.message, "does not parse"), "case %zu", i);
        troupe_request forced = {.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_REQUIRED};
        cr_expect(test_codec_prepare(&test_codec, forced) && test_codec.grammar, "case %zu", i);
    }
}

static void allocations_fail_in_turn(const char *template, const char *chat, const char *tools)
{
    struct path folder = sample_write(SAMPLE_BYTE_LEVEL, "{}");
    folder_write_text(&folder, "added_tokens.json", "{\"<new>\": 300}");
    troupe_options options = {.model = folder.text, .chat_template = template};
    struct sample_text messages = sample_quoted(chat);
    for (size_t fail_at = 1, done = false; !done; fail_at++) {
        struct error error;
        struct test_allocator test;
        test_allocator_init(&test, fail_at);
        struct buffer tokens = {.allocator = &test.allocator};
        struct codec *codec = codec_load(&options, &test.allocator, &error);
        done = codec &&
               codec_encode(codec,
                            &(troupe_request){.messages_json = messages.text, .tools_json = tools},
                            SIZE_MAX, &tokens, NULL, &error);
        cr_assert_neq(done, test_allocator_has_failed(&test), "allocation %zu", fail_at);
        cr_assert(done || error.status == TROUPE_NO_MEMORY, "%s", error.message);
        codec_free(codec);
        buffer_free(&tokens);
        cr_assert_eq(test.live, 0, "failing allocation %zu leaks", fail_at);
    }
    folder_remove(&folder);
}

/* Loading renders many samples, and is repeated for each allocation that fails. */
Test(conversation, any_allocation_may_fail, .timeout = 240)
{
    allocations_fail_in_turn(
        EACH("{{ m.content.strip('-') if loop.first or m.role in ['user', 'assistant'] }}"),
        "[" SAY("system", "s") "," SAY("developer", "d") "," SAY("user", "-") "," CALLS("") "," SAY(
            "tool", "t") "]",
        "[{\"name\": \"f\"}]");
    allocations_fail_in_turn(LISTS_CALLS,
                             "[" NAMED("user", "Ann") "," CALLS("'content': 'a', ") "]", NULL);
}

/* `before`, `count` numbers with `between` after each, and `after`. */
static struct buffer numbers_spell(const char *before, size_t count, const char *between,
                                   const char *after)
{
    struct buffer json = {.allocator = &allocator_system};
    buffer_append(&json, before, strlen(before));
    for (size_t i = 0; i < count; i++) {
        char item[64];
        buffer_append(&json, item, (size_t)snprintf(item, sizeof item, "%zu%s", i, between));
    }
    buffer_append(&json, after, strlen(after));
    return json;
}

Test(conversation, a_key_is_found_among_many_without_reading_them_all)
{
    begin("{% for k in d %}{{ k if d[k] != 1 or k ~ 'x' in d or 7 in d }}{% endfor %}{{ d.z }}");
    struct buffer json = numbers_spell("{\"d\": {\"", 20000, "\": 1, \"", "z\": 2}}");
    asked.template_kwargs_json = json.bytes;
    expect(SAY("user", ""), "z2");
    buffer_free(&json);
}

Test(conversation, too_many_values_are_refused_but_commas_in_text_are_not_values)
{
    begin(EACH_CALL("{{ c.function | tojson }}"));
    struct buffer json = numbers_spell("{\"x\": \"\\\"", 250000, ",", "\"}");
    asked.template_kwargs_json = json.bytes;
    expect(ASK, "[user]u");
    buffer_free(&json);
    json = numbers_spell("{\"x\": [", 250000, ",", "0]}");
    asked.template_kwargs_json = json.bytes;
    expect_refusal(ASK, "250000 JSON values");
    buffer_free(&json);

    json = numbers_spell("[{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"f\","
                         " \"arguments\": \"[",
                         250000, ",", "0]\"}]}]");
    struct buffer tokens = {.allocator = &allocator_system};
    cr_expect_not(codec_encode(test_codec.codec, &(troupe_request){.messages_json = json.bytes},
                               SIZE_MAX, &tokens, NULL, &test_codec.error));
    cr_expect(strstr(test_codec.error.message, "JSON values"), "%s", test_codec.error.message);
    buffer_free(&tokens);
    buffer_free(&json);
}
