/* What must hold between any two moves, and the report when something does not. */
#pragma once

#include "tests/simulator/world.h"

/* Prints the failure, who waits for whom and how to replay the seed, then exits. */
PRINTF_LIKE(2) _Noreturn void world_fail(const struct world *world, const char *format, ...);
#define require(world, condition, ...) ((condition) ? (void)0 : world_fail(world, __VA_ARGS__))

/* Names the world to report on if the engine's code waits, which on one thread would be for ever.
 */
void checks_watch(const struct world *world);

/* Whether the next message to be read from a channel is of this kind. */
bool next_unread_is(const struct channel *channel, enum message_kind kind);

void checks_run(struct world *world);
/* When nothing is left to move. */
void checks_run_at_rest(const struct world *world);
