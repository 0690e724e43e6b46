/* Small templates that write tool calls in each layout, and in each of the ways that models vary
 * it. Each ends a turn with <end>. */
#pragma once

/* `call` is the text of the call `c`, whose function is `f`. */
#define TURNS_WITH(first, call, between, last)                                                    \
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"                           \
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}"             \
    "{% set f = c.function %}{{ '" first "' if loop.first else '" between "' }}" call "{{ '" last \
    "' if loop.last }}{% endfor %}<end>{% endfor %}"                                              \
    "{{ '<assistant>' if add_generation_prompt }}"
#define EACH_ARGUMENT(text) "{% for k, v in f.arguments | items %}" text "{% endfor %}"
#define TEXT_OR_JSON "{{ v if v is string else v | tojson }}"
#define NEXT_COMMA(comma) "{{ '" comma "' if not loop.last }}"

#define OBJECTS_WITH_IDS                                                                          \
    TURNS_WITH("<act>[\\n ", "{{ {'id': c.id, 'tool': f.name, 'input': f.arguments} | tojson }}", \
               ",\\n ", "\\n]</act>")
#define ARGUMENTS_FIRST                                                                           \
    TURNS_WITH("<call>", "{{ {'args': f.arguments, 'name': f.name} | tojson }}</call>", "<call>", \
               "")
#define BARE_LIST TURNS_WITH("[", "{{ f | tojson }}", ", ", "]")
#define NAME_THEN_JSON \
    TURNS_WITH("", "[CALL]{{ f.name }}[ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}", "", "")
#define NAME_IN_ID \
    TURNS_WITH("<calls>", "<call>{{ c.id }}<args>{{ f.arguments | tojson }}</call>", "", "</calls>")
#define FENCED_JSON                                                                              \
    TURNS_WITH("<calls>", "<call>{{ f.name }}\n```json\n{{ f.arguments | tojson }}\n```</call>", \
               "\\n", "</calls>")
#define NAME_AS_KEY \
    TURNS_WITH("<calls>[", "{{ {f.name: f.arguments} | tojson }}", ", ", "]</calls>")
#define TAGS_ON_LINES                                               \
    TURNS_WITH("",                                                  \
               "<call>\n<f={{ f.name }}>\n" EACH_ARGUMENT(          \
                   "<p={{ k }}>\n{{ v }}\n</p>\n") "</f>\n</call>", \
               "\\n", "")
#define KEY_AND_VALUE_TAGS                                                                         \
    TURNS_WITH(                                                                                    \
        "", "<call>{{ f.name }}" EACH_ARGUMENT("<k>{{ k }}</k><v>" TEXT_OR_JSON "</v>") "</call>", \
        "", "")
#define TYPED_TAGS                                                                             \
    TURNS_WITH("<calls>\\n",                                                                   \
               "<invoke name=\"{{ f.name }}\">\n" EACH_ARGUMENT(                               \
                   "<arg name=\"{{ k }}\" text=\"{{ (v is string) | tojson }}\">" TEXT_OR_JSON \
                   "</arg>\n") "</invoke>\n",                                                  \
               "", "</calls>")
#define CDATA_TAGS                                                                                 \
    TURNS_WITH("",                                                                                 \
               "<f name=\"{{ f.name }}\">" EACH_ARGUMENT(                                          \
                   "<p name=\"{{ k }}\">"                                                          \
                   "{{ '<![CDATA[' + v + ']]>' if v is string and '<' in v else v }}</p>") "</f>", \
               "\\n", "")
#define OWN_QUOTES                                                                      \
    "{% macro w(v) %}{% if v is string %}<q>{{ v }}<q>{% elif v is mapping %}{{ '{' }}" \
    "{% for k, x in v | items %}{{ k }}:{{ w(x) }}" NEXT_COMMA(                         \
        ",") "{% endfor %}}"                                                            \
             "{% elif v is sequence %}[{% for x in v %}{{ w(x) }}" NEXT_COMMA(          \
                 ",") "{% endfor %}]"                                                   \
                      "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}" TURNS_WITH( \
                          "", "<call>call:{{ f.name }}{{ w(f.arguments) }}</call>", "", "")
#define PYTHON_WITH(value) "{{ f.name }}(" EACH_ARGUMENT("{{ k }}=" value NEXT_COMMA(", ")) ")"
#define PYTHON_LINES TURNS_WITH("<calls>", PYTHON_WITH("{{ v | tojson }}"), "\\n", "</calls>")
#define PYTHON_BARE_LIST TURNS_WITH("[", PYTHON_WITH("{{ ([v] | string)[1:-1] }}"), ", ", "]")
#define PYTHON_RAW_STRINGS                                                                     \
    TURNS_WITH("<calls>[", PYTHON_WITH("{{ \"'\" + v + \"'\" if v is string else v }}"), ", ", \
               "]</calls>")
