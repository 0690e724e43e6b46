/* A real engine on the CPU with a tiny model, and short ways to ask it things. Each test has its
 * own process, and so its own fixture. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/test_allocator.h"
#include "tests/support/tiny_model.h"

struct fixture {
    struct path folder;
    struct test_allocator allocator;
    troupe_engine *engine;
    troupe_queue *queue;
};

extern struct fixture fixture;

/* Writes the model, if that has not been done, and completes `options` for it. */
troupe_options fixture_options(troupe_options options);
void fixture_open(troupe_options options);
/* Closes the engine and fails the test if it leaked. */
void fixture_close(void);
void fixture_remove(void);

#define ENGINE_SUITE(name) TestSuite(name, .fini = fixture_remove, .timeout = 300)
#define OPEN(...) fixture_open((troupe_options){.size = sizeof(troupe_options), __VA_ARGS__})
#define REQUEST(...) ((troupe_request){.size = sizeof(troupe_request), __VA_ARGS__})

/* These fail the test unless they succeed. The fixture releases the result. */
const troupe_result *generate(troupe_request request);
troupe_id submit(troupe_request request);
troupe_event *next(void);

struct ending {
    troupe_id id;
    troupe_status status;
    uint64_t output_tokens;
};

/* Reads on until the next FINISHED. */
struct ending next_ending(void);

/* Releases the error. */
void error_expect(troupe_error *error, troupe_status status, const char *field, const char *words);
bool outputs_equal(const troupe_output *a, const troupe_output *b);
/* `size` copies of a letter, which are as many tokens. Valid until the next call. */
const char *letters(char letter, size_t size);
uint64_t stat_of(const char *name);
