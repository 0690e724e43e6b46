/* Renders a few plain conversations, and sees which added tokens come out. */
#include "text/chat/role_markers.h"

#include <utf8proc.h>

#include "runtime/integer.h"
#include "runtime/json_text.h"
#include "text/tokenizer/piece.h"

#define TURN(role) "{\"role\": \"" role "\", \"content\": \"x\", \"tool_call_id\": \"123456789\"}"

/* Three separate chats, because a template may refuse any role. None ends with the assistant, whose
 * last turn often gets reasoning tags. */
static const char *const probes[] = {
    "[" TURN("user") "," TURN("assistant") "," TURN("user") "]",
    "[" TURN("system") "," TURN("user") "]",
    "[" TURN("user") "," TURN("assistant") "," TURN("tool") "]",
};

/* A model writes these within its own turn, and must get them back as it wrote them. */
static bool is_assistants_own(const struct token *token)
{
    static const char *const tags[] = {"<think>", "</think>", "<tool_call>", "</tool_call>"};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (strcmp(token->spelling, tags[i]) == 0)
            return true;
    }
    return false;
}

/* Some models add plain words and runs of spaces as tokens, and a template may well use those. */
static bool is_markup(const struct token *token)
{
    size_t sign_count = 0;
    for (size_t at = 0; at < token->spelling_size; at += character_size(token->spelling[at])) {
        int32_t code = character_at(token->spelling + at);
        utf8proc_category_t category = utf8proc_category(code);
        bool is_sign = category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SO;
        sign_count += is_sign && code != 0x2581; /* SentencePiece's space */
    }
    return sign_count >= 2;
}

static void candidate_check(struct tokenizer *tokenizer, int32_t id)
{
    const struct token *token = tokenizer_token(tokenizer, id);
    if (token && token->is_added && is_markup(token) && !is_assistants_own(token))
        tokenizer_add_control(tokenizer, id);
}

static bool probe_run(struct tokenizer *tokenizer, const struct chat_template *template,
                      const char *probe, const troupe_allocator *allocator, struct error *error)
{
    json_t *messages = json_text_parse(probe, strlen(probe), 0, NULL);
    json_t *variables = json_pack("{sb}", "add_generation_prompt", false);
    struct chat chat = {.messages = messages, .variables = variables};
    struct marked_text text = marked_text_empty(allocator);
    struct buffer tokens = {.allocator = allocator};
    bool ran = ((messages && variables) || error_no_memory(error)) &&
               chat_template_render(template, &chat, &text, error) &&
               tokenizer_encode_chat(tokenizer, &text, SIZE_MAX, &tokens, error);
    for (size_t i = 0; ran && i < tokens.size / sizeof(int32_t); i++)
        candidate_check(tokenizer, ((const int32_t *)tokens.bytes)[i]);
    buffer_free(&tokens);
    marked_text_free(&text);
    json_decref(variables);
    json_decref(messages);
    return ran;
}

bool role_markers_find(struct tokenizer *tokenizer, const struct chat_template *template,
                       const troupe_allocator *allocator, struct error *error)
{
    bool any_ran = false;
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        if (probe_run(tokenizer, template, probes[i], allocator, error))
            any_ran = true;
        else if (error->status == TROUPE_NO_MEMORY)
            return false;
    }
    /* If the template refused every chat, any added token may be a marker. */
    for (uint32_t id = 0; !any_ran && id < tokenizer_token_count(tokenizer); id++)
        candidate_check(tokenizer, (int32_t)id);
    return true;
}
