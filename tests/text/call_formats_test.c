/* Each layout of calls is learnt from a template, and read back wherever the text is cut. */
#include "tests/text/call_templates.h"
#include "tests/text/markups.h"
#include "tests/text/reply_checks.h"

#define TYPED_TOOLS                                                                               \
    "[{'type': 'function', 'function': {'name': 'f', 'parameters': {'properties': {"              \
    "   's': {'type': 'string'}, 't': {'type': 'string'}, 'n': {'type': 'integer'},"              \
    "   'l': {'type': 'array'}, 'o': {'type': 'object'}, 'sn': {'type': ['string', 'null']}}}}}," \
    " {'type': 'function', 'function': {'name': 'a.b-c'}}]"

static const struct {
    const char *template;
    enum call_layout layout;
} formats[] = {
    {OBJECTS_WITH_IDS, CALL_OBJECT},   {ARGUMENTS_FIRST, CALL_OBJECT},
    {BARE_LIST, CALL_OBJECT},          {NAME_THEN_JSON, CALL_NAMED},
    {NAME_IN_ID, CALL_NAMED},          {FENCED_JSON, CALL_NAMED},
    {NAME_AS_KEY, CALL_NAMED},         {TAGS_ON_LINES, CALL_TAGGED},
    {KEY_AND_VALUE_TAGS, CALL_TAGGED}, {TYPED_TAGS, CALL_TAGGED},
    {OWN_QUOTES, CALL_QUOTED},         {PYTHON_LINES, CALL_PYTHON},
    {PYTHON_BARE_LIST, CALL_PYTHON},   {PYTHON_RAW_STRINGS, CALL_PYTHON},
    {CDATA_TAGS, CALL_TAGGED},
};

static struct test_codec test_codec;
static unsigned seed;

static void finish(void)
{
    test_codec_close(&test_codec);
}

TestSuite(call_formats, .timeout = 120, .fini = finish);

/* Only the style is made, and no grammar. */
static void begin(const char *template)
{
    finish();
    test_codec_open(&test_codec, template, false);
    struct sample_text tools = sample_quoted(TYPED_TOOLS);
    troupe_request request = {.messages_json = "[]", .tools_json = tools.text};
    cr_assert(reply_style_make(&test_codec.style, test_codec.codec, &request,
                               &(struct buffer){.allocator = &allocator_system}, &test_codec.arena,
                               &test_codec.error),
              "%s: %s", template, test_codec.error.message);
}

static size_t pick(size_t count)
{
    return (size_t)rand_r(&seed) % count;
}

/* ---- Calls that a template writes ---- */

static json_t *string_draw(void)
{
    static const char *const pieces[] = {
        "a", " ", "\n", "\"", "\\", "\\n", "'s", "<",    "</",
        ">", "{", "}",  "]",  ", ", "潮",  "1",  "null",
    };
    char text[64] = "";
    for (size_t count = pick(6), size = 0; count > 0; count--)
        size += (size_t)sprintf(text + size, "%s", pieces[pick(COUNT_OF(pieces))]);
    return json_string(text);
}

static json_t *value_draw(int depth)
{
    switch (pick(depth > 0 ? 7 : 5)) {
    case 0:
        return json_null();
    case 1:
        return json_boolean(pick(2));
    case 2:
        return json_integer((json_int_t)pick(2000) - 1000);
    case 3:
        return json_real(1e-7 * (double)(1 + pick(9)));
    case 4:
        return string_draw();
    case 5:
        return pick(4) ? json_pack("[oo]", value_draw(depth - 1), value_draw(0)) : json_array();
    default:
        return pick(4) ? json_pack("{so so}", "k", value_draw(depth - 1), "é y", value_draw(0))
                       : json_object();
    }
}

static json_t *call_draw(size_t index)
{
    bool is_typed = pick(4);
    json_t *arguments = json_pack("{so so si s[o] s{so}}", "s", string_draw(), "t", string_draw(),
                                  "n", (int)pick(100), "l", value_draw(2), "o", "k", value_draw(2));
    for (const char *key = "stnlo"; *key; key++) {
        if (!is_typed || pick(2))
            json_object_del(arguments, (char[]){*key, '\0'});
    }
    const char *name = is_typed ? "f" : "a.b-c";
    json_t *id = test_codec.style.markup->calls->has_name_in_id
                     ? json_sprintf("functions.%s:%zu", name, index)
                     : json_sprintf("id%zu", index);
    return json_pack("{so s{ss so}}", "id", id, "function", "name", name, "arguments", arguments);
}

/* Returns the text of a turn with these calls, which the caller frees. */
static char *turn_render(const struct chat_template *template, json_t *calls)
{
    json_t *messages =
        json_pack("[{ss ss sO}]", "role", "assistant", "content", "", "tool_calls", calls);
    struct marked_text out = marked_text_empty(&allocator_system);
    cr_assert(chat_template_render(template, &(struct chat){.messages = messages}, &out,
                                   &test_codec.error),
              "%s", test_codec.error.message);
    const char *start = out.text.bytes + strlen("<assistant>");
    char *turn = strndup(start, (size_t)(strstr(start, "<end>") - start));
    marked_text_free(&out);
    json_decref(messages);
    return turn;
}

static bool parts_are_calls(const struct reply_parts *parts, const json_t *calls)
{
    bool is_same = reply_parts_count(parts) == 2 * json_array_size(calls);
    for (size_t i = 0; is_same && i < json_array_size(calls); i++) {
        json_t *read =
            json_pack("{ss so?}", "name", reply_parts_get(parts, 2 * i).text, "arguments",
                      json_loads(reply_parts_get(parts, 2 * i + 1).text, 0, NULL));
        is_same = json_equal(read, json_object_get(json_array_get(calls, i), "function"));
        json_decref(read);
    }
    return is_same;
}

/* The parts of a reply that is cut short are the start of the whole reply's. */
static bool parts_start(const struct reply_parts *whole, const struct reply_parts *cut)
{
    bool is_start = reply_parts_count(cut) <= reply_parts_count(whole);
    for (size_t i = 0; is_start && i < reply_parts_count(cut); i++) {
        troupe_part part = reply_parts_get(cut, i);
        is_start = part.kind == reply_parts_get(whole, i).kind &&
                   strncmp(part.text, reply_parts_get(whole, i).text, part.text_size) == 0;
    }
    return is_start;
}

static void turn_check(const char *turn, const json_t *calls)
{
    const struct reply_style *style = &test_codec.style;
    size_t size = strlen(turn);
    struct reply_parts whole = reply_parse(style, turn, size, 1 + pick(8), false);
    cr_assert(parts_are_calls(&whole, calls), "%s", turn);
    for (size_t end = 2; end < size; end += 1 + pick(3)) {
        if ((turn[end] & 0xC0) == 0x80)
            continue;
        struct reply_parts cut = reply_parse(style, turn, end, end, true);
        /* A lone < after a call could start an answer. */
        size_t count = reply_parts_count(&cut);
        if (count > 0 && strcmp(reply_parts_get(&cut, count - 1).text, "<") == 0)
            reply_parts_truncate(&cut, count - 1);
        if (!parts_start(&whole, &cut))
            cr_assert_fail("%.*s", (int)end, turn);
        reply_parts_free(&cut);
    }
    reply_parts_free(&whole);
}

Test(call_formats, random_calls_are_read_back_and_a_cut_leaves_no_markup)
{
    struct path folder = folder_create();
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        begin(formats[i].template);
        cr_assert_eq(test_codec.style.markup->calls->layout, formats[i].layout, "format %zu", i);
        struct chat_template *template;
        cr_assert(chat_template_load(&template, folder.text, formats[i].template, &allocator_system,
                                     &test_codec.error));
        for (int round = 0; round < 100; round++) {
            json_t *calls = json_array();
            for (size_t count = 1 + pick(3); json_array_size(calls) < count;)
                json_array_append_new(calls, call_draw(json_array_size(calls)));
            char *turn = turn_render(template, calls);
            turn_check(turn, calls);
            free(turn);
            json_decref(calls);
        }
        chat_template_free(template);
    }
    folder_remove(&folder);
}

/* ---- Any text ---- */

static void junk_append(struct buffer *text, const struct call_format *f)
{
    const char *const markup[] = {f->start,     f->before_first, f->between, f->after_last,
                                  f->name_end,  f->key_start,    f->key_end, f->string_start,
                                  f->value_end, f->quote,        f->id_start};
    static const char *const pieces[] = {
        "f",
        "s",
        "n",
        "l",
        "sn",
        "{",
        "}",
        "[",
        "]",
        "\"",
        "'",
        "\\",
        "\\ud83d",
        ":",
        ",",
        " ",
        "\n",
        "1",
        "-",
        "None",
        "é",
        "<",
        "<think>",
        "</think>",
        "`",
        "{\"name\": \"f\"",
        "\"arguments\": ",
    };
    const char *piece = pick(3) ? pieces[pick(COUNT_OF(pieces))] : markup[pick(COUNT_OF(markup))];
    buffer_append(text, piece ? piece : "", piece ? strlen(piece) : 0);
}

/* The start of a call, up to its first value. */
static void opening_append(struct buffer *text, const struct call_format *f)
{
    static const char *const keys[] = {"s", "n", "l", "sn", "other"};
    const char *const object[] = {"{\"", f->name_key, "\": \"f\", \"arguments\": {\"k\": ", NULL,
                                  NULL};
    const char *const named[] = {"f", f->name_end, "{\"k\": ", NULL, NULL};
    const char *const keyed[] = {"f", f->name_end, f->key_start, keys[pick(5)], f->key_end};
    const char *const *call = f->name_key ? object : f->key_end ? keyed : named;
    const char *const pieces[] = {f->start, f->before_first, call[0], call[1],
                                  call[2],  call[3],         call[4]};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        buffer_append(text, pieces[i] ? pieces[i] : "", pieces[i] ? strlen(pieces[i]) : 0);
}

Test(call_formats, any_text_gives_the_same_valid_parts_wherever_it_is_cut)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        char template[1024];
        snprintf(template, sizeof template, "{# </think> #}%s", formats[i].template);
        begin(template);
        const struct reply_style *style = &test_codec.style;
        size_t call_count = 0;
        for (int round = 0; round < 2000; round++) {
            struct buffer text = {.allocator = &allocator_system};
            buffer_append(&text, "<think>", pick(8) ? 0 : strlen("<think>"));
            for (size_t n = 0; n < 24; n++)
                (n % 12 == 0 && pick(4) ? opening_append : junk_append)(&text,
                                                                        style->markup->calls);
            struct reply_parts whole =
                reply_parse(style, text.bytes, text.size, text.size, round & 1);
            struct reply_parts cut =
                reply_parse(style, text.bytes, text.size, 1 + pick(3), round & 1);
            if (!parts_are_equal(&whole, &cut) || !parts_are_well_formed(&whole))
                cr_assert_fail("format %zu: %s", i, text.bytes);
            call_count += reply_parts_count(&whole) > 1;
            reply_parts_free(&whole);
            reply_parts_free(&cut);
            buffer_free(&text);
        }
        cr_expect_gt(call_count, 500, "format %zu", i);
    }
}

/* ---- Particular values ---- */

static void expect_arguments(const char *text, const char *expected)
{
    struct reply_parts parts = reply_parse(&test_codec.style, text, strlen(text), 1, true);
    cr_assert_eq(reply_parts_count(&parts), 2, "%s", text);
    cr_expect_str_eq(reply_parts_get(&parts, 1).text, expected, "%s gave %s", text,
                     reply_parts_get(&parts, 1).text);
    reply_parts_free(&parts);
}

Test(call_formats, a_tagged_value_gets_its_type_from_the_schema)
{
    static const char *const cases[][3] = {
        {"s", "42", "\"42\""},
        {"s", "\"a\"", "\"\\\"a\\\"\""},
        {"s", " a\n", "\" a\\n\""},
        {"n", " 123456789012345678901234567890 ", "123456789012345678901234567890"},
        {"n", "many", "\"many\""},
        {"n", "", "\"\""},
        {"sn", "None", "null"},
        {"sn", "7", "\"7\""},
        {"sn", "null and void", "\"null and void\""},
        {"l", "['a', True, \"</p>\"]", "[\"a\", true, \"</p>\"]"},
        {"other", "1.50", "1.50"},
        {"other", "007", "\"007\""},
        {"other", "{\"a\": 1}", "{\"a\": 1}"},
        {"other", "[draft] 1", "\"[draft] 1\""},
    };
    begin(TAGS_ON_LINES);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[128];
        char expected[128];
        snprintf(text, sizeof text, "<call>\n<f=f>\n<p=%s>\n%s\n</p>\n</f>", cases[i][0],
                 cases[i][1]);
        snprintf(expected, sizeof expected, "{\"%s\": %s}", cases[i][0], cases[i][2]);
        expect_arguments(text, expected);
    }
    expect_arguments("<call><f=f><p=s>a</p><p=n>1</p></f>", "{\"s\": \"a\", \"n\": 1}");
}

Test(call_formats, a_value_is_given_before_it_ends)
{
    begin(TAGS_ON_LINES);
    expect_arguments("<call><f=f><p=s>\nDear\nAnn\n</", "{\"s\": \"Dear\\nAnn");
    expect_arguments("<call><f=f><p=sn>\nDear Ann", "{\"sn\": \"Dear Ann");
    expect_arguments("<call><f=f><p=l>\n[1, \"a", "{\"l\": [1, \"a");
    begin(OWN_QUOTES);
    expect_arguments("<call>call:f{s:<q>Dear Ann<", "{\"s\": \"Dear Ann");
    begin(PYTHON_LINES);
    expect_arguments("<calls>f(s='Ann\\'s", "{\"s\": \"Ann's");
}

#define ENDING(of_calls, of_answer)                                                         \
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}<call>" \
    "{{ c.function | tojson }}</call>{% endfor %}{% if m.tool_calls %}" of_calls            \
    "{% else %}" of_answer "{% endif %}{% endfor %}"

/* A mask would otherwise make the model write past its end token. */
Test(call_formats, the_end_of_the_turn_is_not_part_of_the_calls)
{
    static const char *const templates[] = {
        ENDING("<wait>", "<end>"),
        ENDING("<end><assistant>", "</text><end><assistant>"),
        ENDING("<end><assistant><end>", "<end>"),
        ENDING("<end>", "{{ '<end>' if not loop.last }}"),
    };
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        begin(templates[i]);
        cr_expect_str_eq(test_codec.style.markup->calls->after_last, "</call>", "case %zu", i);
    }
}

Test(call_formats, a_cut_inside_a_character_of_the_markup_leaves_the_call_open)
{
    static const char *const cases[][2] = {
        {"<｜call>f<｜k>s<v>a</v><\uFFFD", "{\"s\": \"a\""},
        {"a<｜call>f<\uFFFD\uFFFD", "a"},
        {"a \uFFFD", "a \uFFFD"},
    };
    begin(TURNS_WITH(
        "", "<｜call>{{ f.name }}" EACH_ARGUMENT("<｜k>{{ k }}<v>" TEXT_OR_JSON "</v>") "</call>",
        "", ""));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reply_parts parts = reply_parts_empty(&allocator_system);
        struct reply_parser parser = reply_parser_new(&test_codec.style, 7, &allocator_system);
        parser.is_cut_short = true;
        buffer_append(&parser.held, cases[i][0], strlen(cases[i][0]));
        reply_parser_advance(&parser, true, &parts);
        cr_expect_str_eq(reply_parts_get(&parts, reply_parts_count(&parts) - 1).text, cases[i][1]);
        reply_parser_free(&parser);
        reply_parts_free(&parts);
    }
}

Test(call_formats, a_message_with_a_tool_for_its_recipient_is_a_call)
{
    begin("{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}"
          "{% set f = m.tool_calls[0].function %} to=functions.{{ f.name }}<|channel|>commentary"
          "<|message|>{{ f.arguments | tojson }}<|call|>{% else %}"
          "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}<|end|>"
          "{% endif %}{% endfor %}");
    expect_arguments(" to=functions.f<|channel|>commentary json<|message|>{\"n\": 1}",
                     "{\"n\": 1}");
    const char *text = ANALYSIS(
        "Hm.") "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
               "<|channel|>commentary to=functions.a.b-c <|constrain|>json<|message|>{}<|call|>";
    const char *const expected[] = {"Hm.", "Wait.", "a.b-c", "{}"};
    struct reply_parts parts = reply_parse(&test_codec.style, text, strlen(text), 1, false);
    cr_assert_eq(reply_parts_count(&parts), COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        cr_expect_str_eq(reply_parts_get(&parts, i).text, expected[i]);
    cr_expect_eq(reply_parts_get(&parts, 1).kind, TROUPE_PART_TEXT);
    reply_parts_free(&parts);
}

Test(call_formats, reasoning_markers_are_learnt_from_a_sample)
{
    begin("{% for m in messages if m.reasoning_content %}<ponder>\n{{ m.reasoning_content }}\n"
          "<said>{{ m.content }}{% endfor %}" NAME_THEN_JSON);
    const char *text = "<ponder>Hm.<said> Yes.";
    struct reply_parts parts = reply_parse(&test_codec.style, text, strlen(text), 1, false);
    cr_assert_eq(reply_parts_count(&parts), 2);
    cr_expect_eq(reply_parts_get(&parts, 0).kind, TROUPE_PART_REASONING);
    cr_expect_str_eq(reply_parts_get(&parts, 1).text, "Yes.");
    reply_parts_free(&parts);
}

/* Reading what is held again for each piece would take hours. */
Test(call_formats, time_is_linear_in_the_text)
{
    static const char *const cases[][3] = {
        {TAGS_ON_LINES, "<call><f=f><p=s>", "\n"},
        {TAGS_ON_LINES, "<call><f=f><p=n>", "1"},
        {TAGS_ON_LINES, "<call><f=f><p=other>1", " "},
        {TAGS_ON_LINES, "<call><f=f><p=l>", " "},
        {TAGS_ON_LINES, "<call><f=f>", "<p=other>[\"</p>"},
        {TAGS_ON_LINES, "<call><f=f></f>", "</"},
        {OWN_QUOTES, "<call>call:f{l:", "["},
        {PYTHON_LINES, "<calls>", "f()\n"},
        {"{# </think> #}" NAME_THEN_JSON, "<think>", "[CALL]f[ARGS]{\"k\": ['"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(cases[i][0]);
        struct buffer text = {.allocator = &allocator_system};
        buffer_append(&text, cases[i][1], strlen(cases[i][1]));
        while (text.size < 1 << 20)
            buffer_append(&text, cases[i][2], strlen(cases[i][2]));
        struct reply_parts parts = reply_parse(&test_codec.style, text.bytes, text.size, 4, true);
        cr_expect(reply_parts_count(&parts) > 0 && parts_are_well_formed(&parts), "case %zu", i);
        reply_parts_free(&parts);
        buffer_free(&text);
    }
}
