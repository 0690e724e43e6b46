/* The compiler's passes, on toys. No device is needed. */
#include <criterion/criterion.h>
#include <ctype.h>

#include "kernels/program/compiler.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/kernels/designs.h"

static struct arena arena = {.allocator = &allocator_system};
static struct toy *toy;
static struct error error;

static void all_free(void)
{
    arena_free(&arena);
    if (toy)
        toy_free(toy);
    toy = NULL;
}

TestSuite(compiler, .timeout = 60, .fini = all_free);

/* Attention's results share buffers only with each other, as they may on a GPU. */
static struct storage every_value_stored(const void *context, const struct program *program,
                                         const struct instruction *instruction, const struct op *op)
{
    (void)context, (void)instruction;
    return (struct storage){program->values[op->out].width, op->kind == OP_ATTEND};
}

static const struct storage_rule rule = {.of = every_value_stored};

static struct compiled toy_compile(struct toy_design design)
{
    all_free();
    design.weights = TOY_ZERO;
    toy = toy_new(&design, DTYPE_FLOAT32);
    struct program program = toy_program(toy, &arena);
    struct compiled compiled;
    cr_assert(compile(&compiled, &program, rule, &arena, &error), "%s", error.message);
    return compiled;
}

/* One letter for each operation, in upper case if its result has a row for each token. */
static void instructions_spell(const struct compiled *compiled, char *text)
{
    static const char letters[] = {
        [OP_EMBED] = 'e',  [OP_ROPE_TABLE] = 't', [OP_NORM] = 'n',       [OP_LINEAR] = 'l',
        [OP_GATE] = 'g',   [OP_ADD] = 'p',        [OP_ROPE_STORE] = 'r', [OP_ATTEND] = 'a',
        [OP_SAMPLE] = '.', [OP_SELECT] = 's',     [OP_SCALE] = 'm',      [OP_ROUTE] = 'o',
        [OP_COMBINE] = 'c'};
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        for (const struct op *op = instruction_first(instruction);
             op <= instruction_last(instruction); op++) {
            bool is_per_token =
                op->out != NO_VALUE && compiled->program.values[op->out].rows == ROWS_TOKENS;
            char letter = (char)(op_is_routed(op) ? 'x' : letters[op->kind]);
            *text++ = (char)(is_per_token ? toupper(letter) : letter);
        }
        *text++ = ' ';
    }
    text[-1] = '\0';
}

static void spelling_expect(struct toy_design design, const char *expected)
{
    struct compiled compiled = toy_compile(design);
    char text[256];
    instructions_spell(&compiled, text);
    cr_expect_str_eq(text, expected, "%s is %s", design.name, text);
}

Test(compiler, a_layer_is_five_instructions_and_only_samples_pass_the_last_attention)
{
    spelling_expect(toy_designs[0], "E T NLR A LP NLG LP NLR A s s lp nlg lp nl.");
}

Test(compiler, a_post_norm_and_its_add_stand_alone)
{
    spelling_expect(toy_dense_designs[0],
                    "E T NLR A L N P NLG L N P M NLR A s s l n p nlg l n p m nl.");
}

Test(compiler, experts_are_four_instructions_and_a_shared_one_is_two_more)
{
    spelling_expect(toy_expert_designs[0], "E T NLR A LP NO XG X CP NLR A s s lp no xg x cp nl.");
    spelling_expect(toy_expert_designs[3],
                    "E T NLR A LP NO LG L XG X CP NLR A s s lp no lg l xg x cp nl.");
}

Test(compiler, a_norm_stands_alone_before_experts)
{
    spelling_expect(toy_expert_designs[5], "E T NLR A L N P N NLG L NO XG X C N N P N P M "
                                           "NLR A s s l n p n nlg l no xg x c n n p n p m nl.");
}

/* Runs the instructions, with each buffer holding the number of its value in place of data. */
static void buffers_check(const struct compiled *compiled)
{
    value_id *contents = arena_new(&arena, compiled->buffer_count, sizeof *contents);
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct op *first = instruction_first(&compiled->instructions[i]);
        const struct op *last = instruction_last(&compiled->instructions[i]);
        /* A fused kernel may write any of its results before it has read any of its inputs. */
        for (const struct op *op = first; op <= last; op++) {
            if (op->out == NO_VALUE || op_is_in_place(op))
                continue;
            const struct storage *buffer = &compiled->buffers[compiled->value_buffers[op->out]];
            cr_assert_geq(buffer->bytes, compiled->program.values[op->out].width);
            cr_assert_eq(buffer->sharing_key, op->kind == OP_ATTEND);
            contents[compiled->value_buffers[op->out]] = op->out;
        }
        for (const struct op *op = first; op <= last; op++) {
            const value_id used[] = {op->in[0], op->in[1], op->in[2], op->out};
            for (size_t j = 0; j < COUNT_OF(used); j++)
                cr_assert(used[j] == NO_VALUE ||
                              contents[compiled->value_buffers[used[j]]] == used[j],
                          "%s: instruction %u lost value %u", toy->design.name, i, used[j]);
        }
    }
}

static void designs_check(const struct toy_design *designs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct toy_design design = designs[i];
        design.repeats = i % 3;
        struct compiled compiled = toy_compile(design);
        buffers_check(&compiled);
    }
}

Test(compiler, no_value_is_overwritten_while_it_is_needed)
{
    designs_check(toy_designs, toy_design_count);
    designs_check(toy_attention_designs, toy_attention_design_count);
    designs_check(toy_dense_designs, toy_dense_design_count);
    designs_check(toy_expert_designs, toy_expert_design_count);
}

Test(compiler, more_layers_need_no_more_buffers)
{
    struct toy_design design = toy_designs[0];
    uint32_t buffers = toy_compile(design).buffer_count;
    design.repeats = 40;
    cr_assert_eq(toy_compile(design).buffer_count, buffers);
}

/* The first operation of this kind is made to read the value that the given operation makes. */
static struct program program_rewire(enum op_kind reader, uint32_t maker)
{
    toy = toy_new(&toy_designs[0], DTYPE_FLOAT32);
    struct program program = toy_program(toy, &arena);
    struct op *op = program.ops;
    while (op->kind != reader)
        op++;
    op->in[0] = program.ops[maker].out;
    return program;
}

Test(compiler, a_norm_with_a_second_reader_stands_alone)
{
    struct program program = program_rewire(OP_ADD, 2);
    struct compiled compiled;
    cr_assert(compile(&compiled, &program, rule, &arena, &error), "%s", error.message);
    char text[256];
    instructions_spell(&compiled, text);
    cr_expect_str_eq(text, "E T N LR A L P NLG LP NLR A s s lp nlg lp nl.");
    buffers_check(&compiled);
}

Test(compiler, a_value_that_fusion_would_hide_from_its_second_reader_is_refused)
{
    struct program program = program_rewire(OP_ADD, 3);
    cr_assert_not(compile(&(struct compiled){0}, &program, rule, &arena, &error));
    cr_assert_str_eq(error.message,
                     "no kernel runs operation 4 of the model's program where it stands");
}
