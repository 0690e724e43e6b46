/* A history as agents send it is fitted to templates that would refuse or misread it. */
#include "tests/text/rendering.h"

#define REFUSES(condition) "{% if " condition " %}{{ raise_exception('no') }}{% endif %}"
#define EACH_CALL(body) "{% for c in m.tool_calls %}" body "{% endfor %}"
#define NAME_AND_ARGUMENTS "{{ c.function.name }}{{ c.function.arguments | tojson }}"
#define SHOWN_CALLS EACH_CALL(NAME_AND_ARGUMENTS)
#define NEEDS_SHORT_IDS                                                  \
    EACH(TURN EACH_CALL(REFUSES("c.id | length != 9") NAME_AND_ARGUMENTS \
                        "{{ c.id }}") "{{ m.tool_call_id }}")

#define CALL(id, name) "{'id': '" id "', 'function': {'name': '" name "', 'arguments': '{}'}}"
#define CALLS(more, calls) "{'role': 'assistant', " more "'tool_calls': [" calls "]}"
#define RESULT(id, text) "{'role': 'tool', 'tool_call_id': '" id "', 'content': '" text "'}"
#define TWO_CALLS(more) CALLS(more, CALL("call_1", "f") "," CALL("toolu_2-b", "g"))
#define TWO_RESULTS RESULT("toolu_2-b", "G") "," RESULT("call_1", "F")
#define THOUGHT "'reasoning': 'r', "

TestSuite(history, .timeout = 60, .fini = finish);

Test(history, results_take_the_order_of_their_calls_if_all_their_ids_match)
{
    begin(EACH(TURN SHOWN_CALLS));
    expect(TWO_CALLS("") "," TWO_RESULTS, "[assistant]f{}g{}[tool]F[tool]G");
    expect(TWO_CALLS("") "," RESULT("toolu_2-b", "G"), "[assistant]f{}g{}[tool]G");
    expect(TWO_CALLS("") "," TWO_RESULTS "," RESULT("call_1", "H"),
           "[assistant]f{}g{}[tool]G[tool]F[tool]H");
    expect(RESULT("x", "X") "," RESULT("y", "Y") "," ASK "," RESULT("z", "Z"),
           "[tool]X[tool]Y[user]u[tool]Z");
    asked.keep_markup = true;
    expect(TWO_CALLS("") "," TWO_RESULTS, "[assistant]f'{}'g'{}'[tool]G[tool]F");
}

Test(history, foreign_ids_get_a_short_form_that_pairs_them_as_before)
{
    begin(NEEDS_SHORT_IDS);
    expect(CALLS("", CALL("abcDEF123", "f")) "," RESULT("abcDEF123", "F"),
           "[assistant]f{}abcDEF123[tool]FabcDEF123");
    static const char *const chats[] = {
        TWO_CALLS("") "," TWO_RESULTS,
        CALLS("", "{'function': {'name': 'f'}}, {'function': {'name': 'g'}}") "," SAY(
            "tool", "F") "," SAY("tool", "G"),
    };
    for (int i = 0; i < 2; i++) {
        struct sample_text text = rendered(chats[i]);
        char ids[4][10];
        cr_assert_eq(
            sscanf(text.text,
                   "[assistant]f{}%9[0-9a-z]g{}%9[0-9a-z][tool]F%9[0-9a-z][tool]G%9[0-9a-z]",
                   ids[0], ids[1], ids[2], ids[3]),
            4, "%s", text.text);
        cr_expect(!strcmp(ids[0], ids[2]) && !strcmp(ids[1], ids[3]) &&
                  strcmp(ids[0], ids[1]) != 0);
        cr_expect_str_eq(rendered(chats[i]).text, text.text);
    }
    begin(EACH(TURN EACH_CALL(NAME_AND_ARGUMENTS "{{ c.id }}")));
    expect(TWO_CALLS(""), "[assistant]f{}call_1g{}toolu_2-b");
}

Test(history, ids_hold_the_tool_s_name_for_a_template_that_shows_no_other)
{
    begin(EACH(TURN EACH_CALL(
        "<call>{{ c.id }}<args>{{ c.function.arguments | tojson }}</call>") "{{ m.tool_call_id "
                                                                            "}}"));
    expect(TWO_CALLS("") "," TWO_RESULTS "," CALLS("", CALL("call_1", "f")),
           "[assistant]<call>functions.f:0<args>{}</call><call>functions.g:1<args>{}</call>"
           "[tool]Ffunctions.f:0[tool]Gfunctions.g:1[assistant]<call>functions.f:2<args>{}</call>");
}

Test(history, a_result_gets_its_tool_s_name_only_if_the_template_needs_it)
{
    begin(EACH(TURN SHOWN_CALLS "{{ '<' + m.name if m.role == 'tool' }}"));
    expect(TWO_CALLS("") "," TWO_RESULTS, "[assistant]f{}g{}[tool]F<f[tool]G<g");
    begin(EACH(TURN SHOWN_CALLS "{{ m.name }}"));
    expect(TWO_CALLS("") "," TWO_RESULTS, "[assistant]f{}g{}[tool]F[tool]G");
}

Test(history, calls_are_split_for_a_template_that_takes_one_at_a_time)
{
    begin(EACH(TURN REFUSES("m.tool_calls | length > 1") SHOWN_CALLS));
    expect(TWO_CALLS("'content': 'a', ") "," TWO_RESULTS,
           "[assistant]af{}[tool]F[assistant]g{}[tool]G");
    begin(EACH("{{ m.content if m.role != 'other' }}" EACH_CALL(
        "{% if loop.first and c.function.name != 'g' %}" NAME_AND_ARGUMENTS "{% endif %}")));
    expect_refusal(ASK "," TWO_CALLS("") "," TWO_RESULTS, "a call in messages[1]");
    expect_refusal(CALLS("", CALL("1", "f") "," CALL("2", "f")) "," SAY("other", "o"),
                   "messages[1], whose role is 'other'");
}

Test(history, text_beside_calls_joins_the_reasoning_where_it_has_no_place_of_its_own)
{
    const char *chat =
        ASK "," CALLS(THOUGHT "'content': 'a', ", CALL("1", "f")) "," RESULT("1", "F");
    begin(EACH(REFUSES("m.content and m.thinking") TURN "{{ m.thinking }}" SHOWN_CALLS));
    expect(chat, "[user]u[assistant]r\n\naf{}[tool]F");
    expect(CALLS(THOUGHT "'content': 'a', ",
                 CALL("1", "f")) "," RESULT("1", "F") "," SAY("assistant", "b"),
           "[assistant]a[assistant]rf{}[tool]F[assistant]b");
    begin(EACH(REFUSES("m.content and m.thinking and m.tool_calls") TURN
               "{{ m.thinking if loop.last }}" SHOWN_CALLS));
    expect(chat, "[user]u[assistant]a[assistant]f{}[tool]F");
    begin(EACH(
        "{% if m.role != 'tool' %}[{{ m.role }}]{{ m.reasoning or m.reasoning_content "
        "}}" SHOWN_CALLS
        "{{ loop.nextitem.content if m.tool_calls and not loop.last }}{{ m.content }}{% endif %}"));
    expect(chat, "[user]u[assistant]r\n\naf{}F");
    expect(CALLS("'content': 'a', ", CALL("1", "f")) "," RESULT("1", "F") "," ASK,
           "[assistant]f{}Fa[user]u");
}

Test(history, reasoning_becomes_a_part_of_the_content_for_a_template_that_reads_it_there)
{
    begin(EACH(
        "[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for p in m.content %}{{ p.text or '<' + p.thinking + '>' }}{% endfor %}{% endif %}"));
    expect("{'role': 'assistant', " THOUGHT "'content': 'a'}," ASK, "[assistant]<r>a[user]u");
}

Test(history, speakers_are_made_to_alternate_for_a_template_that_demands_it)
{
    const char *chat =
        SAY("developer", "d") "," ASK "," SAY("user", "v") "," SAY("assistant", "a") "," CALLS(
            "", CALL("1", "f")) "," RESULT("1", "F") "," SAY("developer", "e") "," SAY("user", "w");
    begin(EACH(REFUSES("not loop.first and (m.role == 'system' or m.role == loop.previtem.role)")
                   TURN SHOWN_CALLS));
    expect(chat, "[system]d[user]u\n\nv[assistant]af{}[tool]F[assistant]OK.[user]e\n\nw");
    begin(EACH(TURN SHOWN_CALLS));
    expect(chat, "[system]d[user]u[user]v[assistant]a[assistant]f{}[tool]F[system]e[user]w");
}

Test(history, a_tool_gets_a_description_and_parameters_only_if_the_template_needs_them)
{
    asked.tools_json = "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]";
    begin("{% for t in tools or [] %}{{ t.function.name + t.function.description }}"
          "{{ t.function.parameters | tojson }}{% endfor %}" EACH(TURN));
    expect(ASK, "f{'type': 'object', 'properties': {}}[user]u");
    begin("{{ tools[0].function | tojson if tools }}" EACH(TURN));
    expect(ASK, "{'name': 'f'}[user]u");
}
