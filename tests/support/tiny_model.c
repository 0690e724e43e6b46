/* Writes each file of a tiny model. It shares no code with the readers that it tests. */
#include "tests/support/tiny_model.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/buffer.h"

/* One safetensors file in the making. Tensors are dealt to the shards in turn. */
struct writer {
    const struct tiny_model *model;
    uint32_t shard;
    char file_name[64];
    json_t *weight_map;
    json_t *header;
    struct buffer data;
    uint32_t tensor_count;
};

static void json_write(const struct path *folder, const char *name, json_t *root)
{
    char *text = json_dumps(root, JSON_INDENT(1));
    if (!text)
        abort();
    folder_write_text(folder, name, text);
    free(text);
    json_decref(root);
}

static void config_write(const struct path *folder, const struct tiny_model *model)
{
    const struct {
        const char *name;
        uint32_t value;
    } counts[] = {
        {"num_hidden_layers", model->layers},  {"hidden_size", model->hidden},
        {"num_attention_heads", model->heads}, {"num_key_value_heads", model->kv_heads},
        {"head_dim", model->head_size},        {"intermediate_size", model->mlp},
        {"vocab_size", model->vocabulary},     {"max_position_embeddings", model->context},
        {"eos_token_id", TINY_MODEL_TURN_END},
    };
    json_t *config =
        json_pack("{s:[s], s:s, s:s, s:b, s:b, s:b}", "architectures", "LlamaForCausalLM",
                  "model_type", "llama", "dtype", dtype_name(model->dtype), "tie_word_embeddings",
                  model->tied_head, "attention_bias", model->biases, "mlp_bias", model->biases);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        json_object_set_new(config, counts[i].name, json_integer(counts[i].value));
    json_write(folder, "config.json", config);
}

/* The value has at most 8 significant bits and is 0 or a normal float16, so nothing rounds. */
static void value_append(struct buffer *data, float value, enum dtype dtype)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == DTYPE_BFLOAT16)
        bits >>= 16;
    else if (dtype == DTYPE_FLOAT16 && value != 0)
        bits = (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - ((127 - 15) << 23)) >> 13;
    buffer_append(data, &bits, dtype_bytes(dtype));
}

/* Each value is center + step * n, for a whole n in (-64, 64). A vector has 0 rows. */
static void tensor_add(struct writer *writer, const char *name, uint32_t rows, uint32_t columns,
                       float center, float step)
{
    const struct tiny_model *model = writer->model;
    uint32_t index = writer->tensor_count++;
    if (index % model->shards != writer->shard)
        return;
    json_int_t begin = (json_int_t)writer->data.size;
    uint64_t state = (model->seed * 1000003 + index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t i = 0; i < (size_t)(rows ? rows : 1) * columns; i++) {
        state = state * UINT64_C(6364136223846793005) + 1442695040888963407;
        int whole = (int)((state >> 33) % 127) - 63;
        value_append(&writer->data, center + step * (float)whole, model->dtype);
    }
    static const char *const dtypes[] = {
        [DTYPE_FLOAT32] = "F32", [DTYPE_FLOAT16] = "F16", [DTYPE_BFLOAT16] = "BF16"};
    json_t *shape = rows ? json_pack("[ii]", rows, columns) : json_pack("[i]", columns);
    json_object_set_new(writer->header, name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[model->dtype], "shape",
                                  shape, "data_offsets", begin, (json_int_t)writer->data.size));
    json_object_set_new(writer->weight_map, name, json_string(writer->file_name));
}

static void module_add(struct writer *writer, const char *prefix, const char *module, uint32_t rows,
                       uint32_t columns, bool has_bias)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s.weight", prefix, module);
    /* A power of two that gives a projection a gain of between 1 and 2. */
    float step = exp2f(ceilf(log2f(1 / (37 * sqrtf((float)columns)))));
    tensor_add(writer, name, rows, columns, rows ? 0 : 1, rows ? step : 0x1p-7F);
    snprintf(name, sizeof name, "%s%s.bias", prefix, module);
    if (has_bias)
        tensor_add(writer, name, 0, rows, 0, 0x1p-7F);
}

static void tensors_add(struct writer *writer)
{
    const struct tiny_model *model = writer->model;
    uint32_t hidden = model->hidden;
    uint32_t q = model->heads * model->head_size;
    uint32_t kv = model->kv_heads * model->head_size;
    module_add(writer, "model.", "embed_tokens", model->vocabulary, hidden, false);
    for (uint32_t layer = 0; layer < model->layers; layer++) {
        char prefix[32];
        snprintf(prefix, sizeof prefix, "model.layers.%u.", layer);
        module_add(writer, prefix, "input_layernorm", 0, hidden, false);
        module_add(writer, prefix, "self_attn.q_proj", q, hidden, model->biases);
        module_add(writer, prefix, "self_attn.k_proj", kv, hidden, model->biases);
        module_add(writer, prefix, "self_attn.v_proj", kv, hidden, model->biases);
        module_add(writer, prefix, "self_attn.o_proj", hidden, q, model->biases);
        module_add(writer, prefix, "post_attention_layernorm", 0, hidden, false);
        module_add(writer, prefix, "mlp.gate_proj", model->mlp, hidden, model->biases);
        module_add(writer, prefix, "mlp.up_proj", model->mlp, hidden, model->biases);
        module_add(writer, prefix, "mlp.down_proj", hidden, model->mlp, model->biases);
    }
    module_add(writer, "model.", "norm", 0, hidden, false);
    if (!model->tied_head)
        module_add(writer, "", "lm_head", model->vocabulary, hidden, false);
}

/* The header is not padded, so the data lies at whatever alignment results. */
static void shard_write(const struct path *folder, const struct tiny_model *model, uint32_t shard,
                        json_t *weight_map)
{
    struct writer writer = {model,      shard,         "model.safetensors",
                            weight_map, json_object(), {.allocator = &allocator_system},
                            0};
    if (model->shards > 1)
        snprintf(writer.file_name, sizeof writer.file_name, "model-%05u-of-%05u.safetensors",
                 shard + 1, model->shards);
    tensors_add(&writer);

    uint64_t header_size = json_dumpb(writer.header, NULL, 0, JSON_COMPACT);
    struct buffer file = {.allocator = &allocator_system};
    buffer_append(&file, &header_size, sizeof header_size);
    char *header = buffer_extend(&file, header_size);
    if (!header || writer.data.failed)
        abort();
    json_dumpb(writer.header, header, header_size, JSON_COMPACT);
    if (!buffer_append(&file, writer.data.bytes, writer.data.size))
        abort();
    folder_write(folder, writer.file_name, file.bytes, file.size);
    buffer_free(&file);
    buffer_free(&writer.data);
    json_decref(writer.header);
}

static void weights_write(const struct path *folder, const struct tiny_model *model)
{
    json_t *weight_map = json_object();
    for (uint32_t shard = 0; shard < model->shards; shard++)
        shard_write(folder, model, shard, weight_map);
    if (model->shards > 1)
        json_write(folder, "model.safetensors.index.json",
                   json_pack("{s:{}, s:O}", "metadata", "weight_map", weight_map));
    json_decref(weight_map);
}

/* Byte-level BPE spells a printable byte as itself, and the others from U+0100 up. */
static json_t *byte_vocabulary(void)
{
    json_t *vocabulary = json_object();
    unsigned unprintable = 0;
    for (unsigned byte = 0; byte < 256; byte++) {
        bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
        unsigned code = is_printable ? byte : 256 + unprintable++;
        char ascii[] = {(char)code, 0};
        char wide[] = {(char)(0xC0 | code >> 6), (char)(0x80 | (code & 0x3F)), 0};
        json_object_set_new(vocabulary, code < 0x80 ? ascii : wide, json_integer(byte));
    }
    return vocabulary;
}

static void tokenizer_write(const struct path *folder)
{
    static const char *const specials[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
    json_t *added = json_array();
    for (int id = TINY_MODEL_END_OF_TEXT; id < TINY_MODEL_TOKENS; id++)
        json_array_append_new(added, json_pack("{s:i, s:s, s:b, s:b, s:b, s:b, s:b}", "id", id,
                                               "content", specials[id - TINY_MODEL_END_OF_TEXT],
                                               "special", 1, "single_word", 0, "lstrip", 0,
                                               "rstrip", 0, "normalized", 0));
    json_t *byte_level = json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                                   0, "trim_offsets", 1, "use_regex", 1);
    json_t *model =
        json_pack("{s:s, s:o, s:[]}", "type", "BPE", "vocab", byte_vocabulary(), "merges");
    json_write(folder, "tokenizer.json",
               json_pack("{s:s, s:o, s:O, s:o, s:o}", "version", "1.0", "added_tokens", added,
                         "pre_tokenizer", byte_level, "decoder", byte_level, "model", model));

    const char *chat_template =
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    json_write(folder, "tokenizer_config.json",
               json_pack("{s:s, s:s}", "eos_token", "<|im_end|>", "chat_template", chat_template));
}

static void default_to(uint32_t *field, uint32_t value)
{
    if (*field == 0)
        *field = value;
}

struct path tiny_model_create(struct tiny_model model)
{
    default_to(&model.layers, 2);
    default_to(&model.hidden, 32);
    default_to(&model.heads, 4);
    default_to(&model.kv_heads, 2);
    default_to(&model.head_size, 8);
    default_to(&model.mlp, 48);
    default_to(&model.vocabulary, TINY_MODEL_TOKENS);
    default_to(&model.context, 512);
    default_to(&model.shards, 1);

    struct path folder = folder_create();
    config_write(&folder, &model);
    weights_write(&folder, &model);
    tokenizer_write(&folder);
    return folder;
}
