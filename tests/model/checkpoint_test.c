/* Folders and safetensors files as they arrive: whole, damaged, partial or of another kind. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/buffer.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"

TestSuite(checkpoint, .timeout = 60, .fini = fixture_reset);

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"

static const struct tiny_model smallest = {
    .layers = 1, .hidden = 2, .heads = 1, .kv_heads = 1, .head_size = 2, .mlp = 2, .vocabulary = 2};

static struct buffer weights_read(void)
{
    struct file_contents map;
    struct error error;
    cr_assert(file_contents_read(&map, folder.text, WEIGHTS, &error));
    struct buffer copy = {.allocator = &allocator_system};
    cr_assert(buffer_append(&copy, map.bytes, map.size));
    file_contents_free(&map);
    return copy;
}

/* Replaces the first `old` in the header. */
static void header_edit(const char *old, const char *new)
{
    struct buffer file = weights_read();
    uint64_t header_size = 0;
    memcpy(&header_size, file.bytes, sizeof header_size);
    const char *header = file.bytes + sizeof header_size;
    const char *at = memmem(header, header_size, old, strlen(old));
    cr_assert_not_null(at, "no %s in the header", old);
    const char *rest = at + strlen(old);
    header_size += strlen(new) - strlen(old);

    struct buffer edited = {.allocator = &allocator_system};
    buffer_append(&edited, &header_size, sizeof header_size);
    buffer_append(&edited, header, at - header);
    buffer_append(&edited, new, strlen(new));
    buffer_append(&edited, rest, file.bytes + file.size - rest);
    folder_write(&folder, WEIGHTS, edited.bytes, edited.size);
    buffer_free(&edited);
    buffer_free(&file);
}

Test(checkpoint, the_stored_dtype_wins_over_the_config)
{
    for (enum dtype dtype = DTYPE_FLOAT32; dtype <= DTYPE_BFLOAT16; dtype++) {
        fixture_create((struct tiny_model){.dtype = dtype});
        fixture_patch("config.json", "'dtype': 'auto'");
        cr_assert_eq(expect_opened(false)->dtype, dtype);
    }
}

/* Moves in the weights of another model of the same shape. */
static void weights_add(enum dtype dtype, const char *name)
{
    struct path other = tiny_model_create((struct tiny_model){.dtype = dtype});
    struct path from;
    struct path to = fixture_path(name);
    cr_assert(path_join(&from, other.text, WEIGHTS, &(struct error){0}));
    cr_assert_eq(rename(from.text, to.text), 0);
    folder_remove(&other);
}

Test(checkpoint, the_index_is_followed_and_stray_weights_are_ignored)
{
    fixture_create((struct tiny_model){.shards = 3, .dtype = DTYPE_FLOAT16});
    weights_add(DTYPE_FLOAT32, "model-00004-of-00004.safetensors");
    folder_write_text(&folder, "pytorch_model.bin", "stray");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_FLOAT16);
}

Test(checkpoint, a_single_file_wins_over_an_index)
{
    fixture_create((struct tiny_model){.shards = 3, .dtype = DTYPE_FLOAT16});
    weights_add(DTYPE_BFLOAT16, WEIGHTS);
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_BFLOAT16);
    folder_write_text(&folder, INDEX, "stale");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_BFLOAT16);
}

Test(checkpoint, an_index_only_lists_files_and_the_last_by_name_wins)
{
    fixture_create((struct tiny_model){0});
    fixture_delete(WEIGHTS);
    weights_add(DTYPE_FLOAT16, "a.safetensors");
    weights_add(DTYPE_BFLOAT16, "b.safetensors");
    fixture_patch(INDEX, "'weight_map': {'unused': 'b.safetensors', "
                         "'model.layers.0.mlp.gate_proj.weight': 'a.safetensors'}");
    fixture_patch("config.json", "'tie_word_embeddings': true");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_BFLOAT16);
    cr_assert_not(model_config(model)->tied_head, "the head is stored, though it is not listed");
}

Test(checkpoint, the_config_may_name_the_weights)
{
    fixture_create((struct tiny_model){.shards = 3, .dtype = DTYPE_FLOAT16});
    struct path inner = fixture_path("tuned");
    cr_assert_eq(mkdir(inner.text, 0700), 0);
    weights_add(DTYPE_FLOAT32, WEIGHTS);
    weights_add(DTYPE_BFLOAT16, "tuned/last.safetensors");
    fixture_patch("config.json", "'transformers_weights': 'tuned/last.safetensors'");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_BFLOAT16);
    fixture_patch("config.json", "'transformers_weights': '" INDEX "'");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_FLOAT16);
    fixture_patch("config.json", "'transformers_weights': null");
    cr_assert_eq(expect_opened(false)->dtype, DTYPE_FLOAT32);

    fixture_patch("config.json", "'transformers_weights': 'absent.safetensors'");
    expect_refused(false, TROUPE_NOT_FOUND, "lacks absent.safetensors, which transformers_weights");
    const char *const bad[] = {"7",
                               "'weights.bin'",
                               "'/" WEIGHTS "'",
                               "'../" WEIGHTS "'",
                               "'tuned/../../" WEIGHTS "'",
                               "'" WEIGHTS "\\u0000'"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        char change[128];
        snprintf(change, sizeof change, "'transformers_weights': %s", bad[i]);
        fixture_patch("config.json", change);
        expect_refused(false, TROUPE_CORRUPT, "transformers_weights in config.json must name");
    }
}

Test(checkpoint, what_transformers_would_load_besides_is_refused_by_name)
{
    fixture_create(smallest);
    folder_write_text(&folder, "adapter_config.json", "{}");
    expect_refused(false, TROUPE_UNSUPPORTED, "has adapter_config.json*Merge it");
    fixture_create(smallest);
    fixture_patch("config.json", "'configuration_files': ['config.4.0.0.json']");
    expect_refused(false, TROUPE_UNSUPPORTED, "configuration_files");
}

Test(checkpoint, a_missing_folder_or_file_is_named)
{
    fixture_create(smallest);
    fixture_delete(WEIGHTS);
    expect_refused(false, TROUPE_NOT_FOUND, "has no model.safetensors. Give the folder");
    expect_opened(true);

    struct path link = fixture_path(WEIGHTS);
    cr_assert_eq(symlink("gone", link.text), 0);
    expect_refused(false, TROUPE_NOT_FOUND, "cannot open*model.safetensors");

    fixture_delete("config.json");
    expect_refused(false, TROUPE_NOT_FOUND, "has no config.json");

    struct path parent = folder;
    folder = fixture_path("tokenizer.json");
    expect_refused(false, TROUPE_NOT_FOUND, "is a file. Give the folder");
    folder = parent;
    folder = fixture_path("absent");
    expect_refused(false, TROUPE_NOT_FOUND, "cannot open the model folder");
    folder = parent;
}

Test(checkpoint, a_folder_in_another_format_gets_a_remedy)
{
    const struct {
        const char *name;
        bool has_config;
        troupe_status status;
        const char *words;
    } cases[] = {
        {"pytorch_model.bin", true, TROUPE_UNSUPPORTED, "pytorch_model.bin*save_pretrained"},
        {"pytorch_model-00001-of-00002.bin", true, TROUPE_UNSUPPORTED, "save_pretrained"},
        {"q4.gguf", true, TROUPE_UNSUPPORTED, "q4.gguf*GGUF*original release"},
        {"q4.gguf", false, TROUPE_UNSUPPORTED, "q4.gguf*GGUF*original release"},
        {"adapter_config.json", false, TROUPE_UNSUPPORTED, "Merge it"},
        {"consolidated.00.pth", false, TROUPE_UNSUPPORTED, "Hugging Face release"},
        {"model-00001-of-00002.safetensors", true, TROUPE_NOT_FOUND, "Download " INDEX},
        {"mine.safetensors", true, TROUPE_NOT_FOUND, "mine.safetensors*rename"},
        {"mine.safetensors", false, TROUPE_NOT_FOUND, "has no config.json. Give"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_create(smallest);
        fixture_delete(WEIGHTS);
        if (!cases[i].has_config)
            fixture_delete("config.json");
        folder_write_text(&folder, cases[i].name, "");
        expect_refused(false, cases[i].status, cases[i].words);
    }
}

Test(checkpoint, a_file_that_is_not_safetensors_is_recognised)
{
    fixture_create(smallest);
    folder_write_text(&folder, WEIGHTS, "version https://git-lfs.github.com/spec/v1\nsize 1\n");
    expect_refused(false, TROUPE_CORRUPT, "Git LFS pointer*git lfs pull");
    folder_write_text(&folder, WEIGHTS, "<html>Not found</html>");
    expect_refused(false, TROUPE_CORRUPT, "not a safetensors file");
}

Test(checkpoint, a_faulty_index_or_missing_shard_is_named)
{
    fixture_create((struct tiny_model){.shards = 3});
    fixture_delete("model-00002-of-00003.safetensors");
    expect_refused(false, TROUPE_NOT_FOUND, "lacks the shard model-00002-of-00003*Download");

    const char *const cases[][2] = {
        {"'weight_map': []", "no weight_map"},
        {"'weight_map': {'a': 1}", "give a the name of a file"},
        {"'weight_map': {'a': '../" WEIGHTS "'}", "a file in that folder"},
        {"'weight_map': {'a': 'model-00003-of-00003.safetensors'}",
         INDEX "*no tensor*embed_tokens"},
        {"'weight_map': {'model.embed_tokens.weight': 'model-00003-of-00003.safetensors'}",
         "00003-of-00003*no tensor*embed_tokens"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_patch(INDEX, cases[i][0]);
        expect_refused(false, TROUPE_CORRUPT, cases[i][1]);
    }
}

Test(checkpoint, truncation_at_any_byte_is_called_truncation)
{
    fixture_create(smallest);
    struct buffer file = weights_read();
    struct path path = fixture_path(WEIGHTS);
    for (size_t size = file.size; size-- > 0;) {
        cr_assert_eq(truncate(path.text, (off_t)size), 0);
        expect_refused(false, TROUPE_CORRUPT, WEIGHTS ": the file is truncated*download it again");
    }
    folder_write(&folder, WEIGHTS, file.bytes, file.size + 1);
    expect_refused(false, TROUPE_CORRUPT, "after its last tensor");
    buffer_free(&file);
}

Test(checkpoint, an_inconsistent_header_is_refused)
{
    const char *const cases[][3] = {
        {"{", "[", "not a JSON object"},
        {"lm_head", "model.norm", "duplicate"},
        {"[0,16]", "[16,0]", "embed_tokens*no valid"},
        {"[0,16]", "[-1,16]", "no valid"},
        {"[0,16]", "[0,16.0]", "no valid"},
        {"[0,16]", "[0]", "no valid"},
        {"[0,16]", "[0,12]", "does not start where"},
        {"[0,16]", "[0,9223372036854775807]", "does not start where"},
        {"[2,2]", "null", "no valid"},
        {"\"F32\"", "32", "no valid"},
        {"F32", "F16", "has 16 bytes, but its shape needs 8"},
        {"[2,2]", "[4]", "shape \\[4], but config.json implies \\[2, 2]"},
        {"[2,2]", "[]", "shape \\[]"},
        {"[2,2]", "[4294967298,2]", "shape \\[4294967298, 2]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_create(smallest);
        header_edit(cases[i][0], cases[i][1]);
        expect_refused(false, TROUPE_CORRUPT, cases[i][2]);
    }
    fixture_create(smallest);
    header_edit("F32", "I32");
    expect_refused(false, TROUPE_UNSUPPORTED, "embed_tokens.weight is stored as I32");
}

Test(checkpoint, tensors_must_agree_with_the_config)
{
    const char *const cases[][2] = {
        {"'num_key_value_heads': 4", "0.self_attn.k_proj.weight*\\[16, 32]*implies \\[32, 32]"},
        {"'vocab_size': 300", "embed_tokens.weight*\\[259, 32]"},
        {"'num_hidden_layers': 3", "no tensor model.layers.2.input_layernorm.weight"},
        {"'mlp_bias': true", "no tensor model.layers.0.mlp.gate_proj.bias"},
        {"'tie_word_embeddings': false", "no tensor lm_head.weight"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_create((struct tiny_model){.tied_head = true});
        fixture_patch("config.json", cases[i][0]);
        expect_refused(false, TROUPE_CORRUPT, cases[i][1]);
    }
}

Test(checkpoint, a_stored_head_is_tied_only_if_it_equals_the_embedding)
{
    fixture_create(smallest);
    fixture_patch("config.json", "'tie_word_embeddings': true");
    cr_assert_not(expect_opened(false)->tied_head);

    /* The embedding is the first tensor, and the head the last. */
    struct buffer file = weights_read();
    uint64_t header_size = 0;
    memcpy(&header_size, file.bytes, sizeof header_size);
    size_t table_bytes = sizeof(float[2][2]);
    memcpy(file.bytes + file.size - table_bytes, file.bytes + 8 + header_size, table_bytes);
    folder_write(&folder, WEIGHTS, file.bytes, file.size);
    buffer_free(&file);
    cr_assert(expect_opened(false)->tied_head);

    header_edit("model.embed_tokens", "unused");
    cr_assert(expect_opened(false)->tied_head);
}

Test(checkpoint, a_header_with_random_damage_opens_or_is_refused)
{
    fixture_create(smallest);
    struct buffer file = weights_read();
    static const char alphabet[] = "0123456789-,[]{}\":e\0\xFF";
    unsigned refusals = 0;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        char *byte = &file.bytes[draw_bits(seed, 0) % file.size];
        char original = *byte;
        *byte = alphabet[draw_bits(seed, 1) % sizeof alphabet];
        folder_write(&folder, WEIGHTS, file.bytes, file.size);
        *byte = original;

        struct error error = {0};
        struct model *opened = model_open(folder.text, NULL, false, &allocator_system, &error);
        cr_assert(opened || error.status == TROUPE_CORRUPT || error.status == TROUPE_UNSUPPORTED,
                  "seed %lu: %s", (unsigned long)seed, error.message);
        refusals += !opened;
        model_close(opened);
    }
    buffer_free(&file);
    cr_assert_gt(refusals, 500);
}
