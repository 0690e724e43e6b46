/* The context in which a template is parsed or rendered: an arena, a budget of work, and a jump
 * buffer. All memory is the arena's, so a failure has nothing to undo, and jumps straight back to
 * sandbox_run. That is why no function that takes a sandbox returns an error. */
#pragma once

#include <setjmp.h>
#include <time.h>

#include "runtime/arena.h"
#include "runtime/error.h"
#include "text/template/render_limit.h"

enum {
    SANDBOX_MAX_STEPS = 50 * 1000 * 1000,
    SANDBOX_MAX_DEPTH = 512, /* nesting of tags, expressions, macro calls and data, together */
    SANDBOX_MAX_BYTES = 256 << 20,
    SANDBOX_MAX_TEXT_BYTES = 32 << 20, /* for any one string, the output included */
    SANDBOX_SCAN_BYTES_PER_STEP = 32,
};

/* Both count from 1, and columns count characters. */
struct position {
    uint32_t line;
    uint32_t column;
};

struct sandbox {
    struct arena *arena;
    struct error *error;
    time_t now;
    struct render_limit *limit; /* or NULL */
    struct position at;         /* the position that an error reports; line 0 for none */
    uint64_t steps;
    uint32_t depth;
    jmp_buf jump;
};

/* False, with box->error filled, if `work` failed. */
bool sandbox_run(struct sandbox *box, void (*work)(struct sandbox *, void *), void *argument);

/* Ends the work with TROUPE_TEMPLATE and the current position. */
PRINTF_LIKE(2) _Noreturn void sandbox_fail(struct sandbox *box, const char *format, ...);
/* Ends the work with what box->error already holds. */
_Noreturn void sandbox_abandon(struct sandbox *box);

/* Zeroed, and never NULL. */
__attribute__((returns_nonnull)) void *sandbox_new(struct sandbox *box, size_t count, size_t size);

/* A new array with room for `capacity` elements, which starts with the first `count` of `old`. */
__attribute__((returns_nonnull)) void *sandbox_grow(struct sandbox *box, const void *old,
                                                    size_t count, size_t capacity, size_t size);

/* Ends the work if there is a render_limit, and `used` is over `per_byte` times its text_bytes. */
static inline void sandbox_limit_check(struct sandbox *box, uint64_t used, uint64_t per_byte)
{
    if (box->limit && used > per_byte * box->limit->text_bytes) {
        box->limit->is_exceeded = true;
        sandbox_fail(box, "over the limit of a short render");
    }
}

/* Work that allocates is bounded by the memory limit. Any other loop must call this. */
static inline void sandbox_spend(struct sandbox *box, uint64_t steps)
{
    box->steps += steps;
    if (box->steps > SANDBOX_MAX_STEPS)
        sandbox_fail(box, "over the limit of %d steps. Shorten the chat or simplify the template",
                     SANDBOX_MAX_STEPS);
    sandbox_limit_check(box, box->steps, RENDER_STEPS_PER_BYTE);
}

static inline void sandbox_spend_scan(struct sandbox *box, size_t bytes)
{
    sandbox_spend(box, 1 + bytes / SANDBOX_SCAN_BYTES_PER_STEP);
}

/* Every recursion passes through this pair, which bounds the stack. */
static inline void sandbox_descend(struct sandbox *box)
{
    sandbox_spend(box, 1);
    if (++box->depth > SANDBOX_MAX_DEPTH)
        sandbox_fail(box, "over the limit of %d levels of nesting. Flatten the chat or template",
                     SANDBOX_MAX_DEPTH);
}

static inline void sandbox_ascend(struct sandbox *box)
{
    box->depth--;
}
