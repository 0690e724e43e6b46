/* Reads the "model" of tokenizer.json. */
#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <utf8proc.h>

#include "runtime/integer.h"
#include "text/tokenizer/fields.h"

static bool settings_check(const json_t *model, struct error *error)
{
    if (!json_is_object(model))
        return error_set(error, TROUPE_CORRUPT, "expected an object");
    /* Files from before the "type" field are recognised by their merges. */
    bool is_untyped_bpe = !field_get(model, "type") && field_get(model, "merges");
    if (!is_untyped_bpe && !field_equals(model, "type", "BPE"))
        return field_refuse(model, "type", "BPE", error);

    const json_t *dropout = field_get(model, "dropout");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return error_set(error, TROUPE_UNSUPPORTED,
                         "\"dropout\" makes tokens random and is for training; set it to null");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        if (field_get(model, affixes[i]) && !field_equals(model, affixes[i], ""))
            return field_refuse(model, affixes[i], "models that have none", error);
    }
    return true;
}

static void alphabet_index(struct bpe *bpe, bool has_byte_fallback)
{
    char spelling[8];
    for (int32_t code = 0; code < BYTE_SPELLING_END; code++) {
        size_t size = (size_t)utf8proc_encode_char(code, (utf8proc_uint8_t *)spelling);
        bpe->character_ids[code] = vocabulary_find(&bpe->vocabulary, spelling, size);
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        size_t size = (size_t)snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] =
            has_byte_fallback ? vocabulary_find(&bpe->vocabulary, spelling, size) : -1;
    }
}

bool bpe_load(struct bpe *bpe, const json_t *model, size_t spare, struct arena *arena,
              struct error *error)
{
    bool has_byte_fallback = false;
    if (!settings_check(model, error) ||
        !field_flag(model, "byte_fallback", &has_byte_fallback, error) ||
        !field_flag(model, "fuse_unk", &bpe->fuse_unknown, error) ||
        !field_flag(model, "ignore_merges", &bpe->ignore_merges, error) ||
        !vocabulary_load(&bpe->vocabulary, model, spare, arena, error) ||
        !merges_load(&bpe->merges, model, &bpe->vocabulary, arena, error))
        return false;
    alphabet_index(bpe, has_byte_fallback);

    bpe->unknown_id = -1;
    bpe->names_unknown = field_get(model, "unk_token") != NULL;
    if (bpe->names_unknown) {
        struct piece unknown;
        if (!field_string(model, "unk_token", &unknown, error))
            return false;
        bpe->unknown_id = vocabulary_find(&bpe->vocabulary, unknown.bytes, unknown.size);
    }
    return true;
}
