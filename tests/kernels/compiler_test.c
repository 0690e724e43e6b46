/* The compiler's passes, on toys. No device is needed. */
#include <criterion/criterion.h>
#include <ctype.h>

#include "kernels/program/compiler.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/kernels/toy.h"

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
        [OP_SAMPLE] = '.', [OP_SELECT] = 's'};
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const struct instruction *instruction = &compiled->instructions[i];
        for (const struct op *op = instruction_first(instruction);
             op <= instruction_last(instruction); op++) {
            bool is_per_token =
                op->out != NO_VALUE && compiled->program.values[op->out].rows == ROWS_TOKENS;
            *text++ = (char)(is_per_token ? toupper(letters[op->kind]) : letters[op->kind]);
        }
        *text++ = ' ';
    }
    text[-1] = '\0';
}

Test(compiler, a_layer_is_five_instructions_and_only_samples_pass_the_last_attention)
{
    struct compiled compiled = toy_compile(toy_designs[0]);
    char text[128];
    instructions_spell(&compiled, text);
    cr_assert_str_eq(text, "E T NLR A LP NLG LP NLR A s s lp nlg lp nl.");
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
            const value_id used[] = {op->in[0], op->in[1], op->out};
            for (size_t j = 0; j < COUNT_OF(used); j++)
                cr_assert(used[j] == NO_VALUE ||
                              contents[compiled->value_buffers[used[j]]] == used[j],
                          "%s: instruction %u lost value %u", toy->design.name, i, used[j]);
        }
    }
}

Test(compiler, no_value_is_overwritten_while_it_is_needed)
{
    for (size_t i = 0; i < toy_design_count; i++) {
        struct toy_design design = toy_designs[i];
        design.repeats = i % 3;
        struct compiled compiled = toy_compile(design);
        buffers_check(&compiled);
    }
}

Test(compiler, more_layers_need_no_more_buffers)
{
    struct toy_design design = toy_designs[0];
    uint32_t buffers = toy_compile(design).buffer_count;
    design.repeats = 40;
    cr_assert_eq(toy_compile(design).buffer_count, buffers);
}

Test(compiler, a_value_that_fusion_would_hide_from_its_second_reader_is_refused)
{
    toy = toy_new(&toy_designs[0], DTYPE_FLOAT32);
    struct program program = toy_program(toy, &arena);
    struct op *last_linear = &program.ops[program.op_count - 2];
    const struct op *first_norm = &program.ops[2];
    cr_assert(last_linear->kind == OP_LINEAR && first_norm->kind == OP_NORM);
    last_linear->in[0] = first_norm->out;
    cr_assert_not(compile(&(struct compiled){0}, &program, rule, &arena, &error));
    cr_assert_str_eq(error.message,
                     "no kernel runs operation 2 of the model's program where it stands");
}
