/* A program that embeds the shipped library, and runs one scenario. A scenario that
 * passes prints nothing, so anything on stdout or stderr is the library's. */
#pragma once

#include <stdatomic.h>
#include <troupe.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct scenario {
    const char *devices;
    const char *model; /* with no end token, and a chat template that prints `x` */
    const char *other_model;
    const char *argument; /* or NULL */
    bool on_gpu;
};

/* open_close.c */
void two_engines(const struct scenario *scenario);
void many_opens(const struct scenario *scenario);
void work_in_flight(const struct scenario *scenario);
void exit_without_close(const struct scenario *scenario);
void stuck_device(const struct scenario *scenario);
/* process_state.c */
void callbacks(const struct scenario *scenario);
void failures(const struct scenario *scenario);
void foreign_locale(const struct scenario *scenario);
void float_modes(const struct scenario *scenario);
void idleness(const struct scenario *scenario);
/* signals.c */
void signal_storm(const struct scenario *scenario);
void crash_handler(const struct scenario *scenario);
void broken_pipe(const struct scenario *scenario);
/* forks.c */
void fork_in_mid_stream(const struct scenario *scenario);
void fork_keeps_no_port(const struct scenario *scenario);

_Noreturn void host_fail(const char *file, int line, const char *condition);
#define REQUIRE(condition) ((condition) ? (void)0 : host_fail(__FILE__, __LINE__, #condition))
/* Ends the program with the error's message, if there is one. */
void error_forbid(const troupe_error *error);

void pause_ms(uint32_t ms);
uint64_t now_ms(void);

/* An allocator and a log that count. Its blocks are dirty, and cannot pass for malloc's. */
struct counters {
    troupe_allocator allocator;
    atomic_size_t calls; /* of either */
    atomic_size_t blocks;
    atomic_size_t bytes;
    atomic_size_t lines[TROUPE_LOG_DEBUG + 1];
};

/* Options for a small engine that reports to the counters. */
troupe_options counters_options(struct counters *counters, const char *model, const char *devices);
troupe_engine *engine_open(const troupe_options *options);

/* A seeded chat with reals in its JSON, its template and its schema. */
troupe_request short_request(void);
/* One of 40 tokens, and one that runs for seconds. */
troupe_request medium_request(void);
troupe_request long_request(void);

/* Digests cover the prompt's tokens, and the tokens and logprobs that follow. */
uint64_t answer_digest(troupe_engine *engine, troupe_request request);
/* Reads a queue's only request to its end. */
uint64_t stream_digest(troupe_queue *queue);
/* Submits a request `count` times to a new queue, and returns once a step has run. */
troupe_queue *work_start(troupe_engine *engine, troupe_request request, size_t count,
                         troupe_id *ids);
