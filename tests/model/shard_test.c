/* Shards cover a model exactly once, in a form that every device takes. */
#include "kernels/cuda/host/sizes.h"
#include "kernels/program/block_layout.h"
#include "model/shard.h"
#include "runtime/allocator.h"
#include "tests/model/fixture.h"

TestSuite(shard, .timeout = 60, .fini = fixture_reset);

static void heads_check(struct heads heads, uint32_t ranks)
{
    uint32_t group = heads.query / heads.kv;
    uint32_t next = 0;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct head_shard own = shard_heads(heads, rank, ranks);
        cr_assert(own.query.first == next && own.query.count > 0);
        next += own.query.count;
        cr_assert(own.kv.count > 0 && own.query.count % own.kv.count == 0);
        /* The KV head that a device pairs with a query head is the model's. */
        uint32_t own_group = own.query.count / own.kv.count;
        for (uint32_t i = 0; i < own.query.count; i++)
            cr_assert_eq(own.kv.first + i / own_group, (own.query.first + i) / group,
                         "%u and %u heads on %u ranks", heads.query, heads.kv, ranks);
    }
    cr_assert_eq(next, heads.query);
}

Test(shard, every_rank_count_up_to_the_heads_covers_them_once)
{
    for (uint32_t kv = 1; kv <= 9; kv++) {
        for (uint32_t group = 1; group <= 7; group++) {
            for (uint32_t ranks = 1; ranks <= kv * group; ranks++)
                heads_check((struct heads){kv * group, kv, 2}, ranks);
        }
    }
}

Test(shard, kv_heads_are_replicated_only_when_there_are_more_ranks)
{
    struct heads qwen = {28, 4, 128};
    static const uint32_t of_three[] = {7, 7, 14};
    for (uint32_t rank = 0; rank < 3; rank++)
        cr_expect_eq(shard_heads(qwen, rank, 3).query.count, of_three[rank]);
    for (uint32_t rank = 0; rank < 8; rank++) {
        struct head_shard own = shard_heads(qwen, rank, 8);
        cr_expect(own.query.count == 3 + rank % 2 && own.kv.first == rank / 2);
    }
}

/* The first part of each matrix is cut by outputs or by inputs, and the cuts follow each other. */
static void cuts_check(const struct program *whole, const struct program *shards, uint32_t ranks)
{
    for (weight_id id = 0; id < whole->weight_count; id++) {
        const struct weight_source *all = program_source(whole, id);
        bool is_cut_by_inputs = program_source(shards, id)->parts->columns < all->parts->columns;
        bool is_cut = all->kind != WEIGHT_VECTOR && all->kind != WEIGHT_ROUTER;
        uint32_t next = 0;
        for (uint32_t rank = 0; is_cut && rank < ranks; rank++) {
            const struct tensor *own = program_source(&shards[rank], id)->parts;
            cr_assert_eq(is_cut_by_inputs ? tensor_first_column(own) : tensor_first_row(own), next);
            next += is_cut_by_inputs ? own->columns : own->rows;
        }
        uint32_t total = is_cut_by_inputs ? all->parts->columns : all->parts->rows;
        cr_assert_eq(next, is_cut ? total : 0, "%s", whole->weights[id].modules[0]);
    }
}

Test(shard, the_ranks_cover_every_matrix_once_and_keep_whole_logits)
{
    for (int is_tied = 0; is_tied < 2; is_tied++) {
        fixture_create((struct tiny_model){.tied_head = is_tied});
        uint32_t heads = expect_opened(false)->shape.heads;
        const struct program *whole = model_program(model);
        struct arena arena = {.allocator = &allocator_system};
        struct program *shards = arena_new(&arena, heads, sizeof *shards);
        struct error error;
        for (uint32_t ranks = 1; ranks <= heads; ranks++) {
            for (uint32_t rank = 0; rank < ranks; rank++) {
                cr_assert(shard_make(&shards[rank], whole, rank, ranks, &arena, &error));
                cr_assert_eq(program_vocabulary(&shards[rank]), program_vocabulary(whole));
            }
            cuts_check(whole, shards, ranks);
        }
        cr_assert_not(shard_make(shards, whole, 0, heads + 1, &arena, &error));
        cr_assert_eq(error.status, TROUPE_INVALID);
        arena_free(&arena);
    }
}

static uint32_t all_reduce_count(const struct program *program)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < program->op_count; i++)
        count += program->ops[i].kind == OP_ALL_REDUCE;
    return count;
}

Test(shard, experts_are_cut_at_multiples_of_32_and_need_one_all_reduce_with_a_shared_one)
{
    fixture_create_family(FAMILY("Glm4MoeForCausalLM", "glm4_moe"),
                          "'n_routed_experts': 9, 'moe_intermediate_size': 96");
    expect_opened(true);
    const struct program *whole = model_program(model);
    static const uint32_t first_widths[] = {[2] = 32, [3] = 32, [4] = 24};
    struct arena arena = {.allocator = &allocator_system};
    struct program shards[4];
    struct error error;
    for (uint32_t ranks = 2; ranks <= 4; ranks++) {
        for (uint32_t rank = 0; rank < ranks; rank++)
            cr_assert(shard_make(&shards[rank], whole, rank, ranks, &arena, &error));
        cuts_check(whole, shards, ranks);
        cr_assert_eq(all_reduce_count(shards), 1 + 2 * whole->kv_layer_count);
        for (weight_id id = 0; id < whole->weight_count; id++) {
            const struct weight_source *own = program_source(shards, id);
            if (own->is_expert && own->kind == WEIGHT_GATE_UP)
                cr_assert_eq(own->parts->rows, first_widths[ranks]);
        }
    }
    arena_free(&arena);
}

/* As in Gemma-4-26B. A sliding layer's KV is twice a full layer's, but equal on 4 ranks. */
Test(shard, all_ranks_have_the_caches_that_suit_their_own_heads)
{
    fixture_create_family(FAMILY("Gemma4ForCausalLM", "gemma4_text"),
                          "'hidden_size_per_layer_input': 0, 'num_hidden_layers': 30, "
                          "'num_attention_heads': 16, 'num_key_value_heads': 8, 'head_dim': 8, "
                          "'attention_k_eq_v': true, 'num_global_key_value_heads': 2, "
                          "'global_head_dim': 16, 'sliding_window': 16");
    expect_opened(true);
    struct arena arena = {.allocator = &allocator_system};
    struct cache_set caches;
    struct error error;
    cr_assert(shard_caches(&caches, model_program(model), 4, &error));
    for (uint32_t rank = 0; rank < 4; rank++) {
        struct program shard;
        cr_assert(shard_make(&shard, model_program(model), rank, 4, &arena, &error));
        cr_assert_arr_eq(&shard.caches, &caches, sizeof caches);
        struct block_layout layout = block_layout_of(&shard, BLOCK_UNIT_LAYER, 2);
        uint64_t layer_bytes = 2 * 16 * 2; /* keys and values, of 16 elements in 2 bytes */
        cr_assert_eq(caches.count * block_layout_bytes(&layout), 30 * layer_bytes);
    }
    arena_free(&arena);
}

/* A GPU's attention leaves the padding of its rows unwritten, and the next matmul reads it. Here a
 * row of a rank's attention takes as many bytes as a row of logits, but is padded to fewer. */
Test(shard, on_a_gpu_nothing_else_writes_to_the_padding_of_attention)
{
    fixture_create((struct tiny_model){.heads = 4, .head_size = 80, .vocabulary = 80});
    expect_opened(true);
    struct error error;
    cr_assert(model_shard(model, 0, 2, &error));
    struct device_config config = {.program = model_program(model),
                                   .limits = {.step_tokens = 8, .max_samples = 8}};
    struct arena arena = {.allocator = &allocator_system};
    struct compiled compiled;
    cr_assert(gpu_compile(&compiled, &config, DTYPE_BFLOAT16, &arena, &error));

    const struct op *ops = compiled.program.ops;
    const struct op *attention = ops;
    while (attention->kind != OP_ATTEND)
        attention++;
    for (const struct op *op = ops; op->kind != OP_SAMPLE; op++) {
        bool shares = compiled.value_buffers[op->out] == compiled.value_buffers[attention->out];
        cr_expect_eq(shares, op->kind == OP_ATTEND, "operation %td", op - ops);
    }
    arena_free(&arena);
}
