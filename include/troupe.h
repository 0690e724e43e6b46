/* Troupe: an LLM inference runtime for services to embed.
 *
 * Conventions that hold for every call:
 *  - A struct that you fill starts with `size`, set to its sizeof, and zero means "default" in
 *    every other field. Troupe copies what it needs before the call returns.
 *  - What Troupe gives you is read-only. It is yours until you pass it to its release call, which
 *    accepts NULL and may follow troupe_close. Do not release what a comment says belongs to
 *    something else.
 *  - A call that takes `troupe_error **error` stores an error there when it fails, and NULL when it
 *    succeeds. Pass NULL if the status is enough. A call that fails stores NULL for its result.
 *  - Any thread may make any call at any time, unless its comment says otherwise. No call may be
 *    made from a signal handler, or be left by longjmp, an exception or pthread_cancel.
 *  - An engine, a queue and a tokenizer belong to the process that opened them. In a child of fork,
 *    a call on one changes nothing, and any status that it returns is TROUPE_FORKED.
 *  - Text is UTF-8.
 *
 * A later version may add calls, values at the end of an enum, and fields at the end of a struct,
 * unless it is marked "Never grows". Your source still compiles, but rebuild it: a call fails with
 * TROUPE_UNSUPPORTED if `size` is too small for the library's struct. Any other change to a layout
 * raises the major version, and with it the soname. */
#ifndef TROUPE_H
#define TROUPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TROUPE_API __attribute__((visibility("default")))

/* This header's version. */
#define TROUPE_VERSION_MAJOR 0
#define TROUPE_VERSION_MINOR 2
#define TROUPE_VERSION_PATCH 0
#define TROUPE_VERSION_NUMBER \
    (TROUPE_VERSION_MAJOR * 1000000 + TROUPE_VERSION_MINOR * 1000 + TROUPE_VERSION_PATCH)

/* The library's version, as "major.minor.patch" and in the form of TROUPE_VERSION_NUMBER. */
TROUPE_API const char *troupe_version(void);
TROUPE_API uint32_t troupe_version_number(void);

/* ---- Errors --------------------------------------------------------------------------------- */

typedef enum troupe_status {
    TROUPE_OK = 0,
    TROUPE_INVALID,     /* an argument, option or request field is wrong */
    TROUPE_NOT_FOUND,   /* a file, folder or device is missing */
    TROUPE_CORRUPT,     /* a model file is damaged or contradicts another */
    TROUPE_UNSUPPORTED, /* well formed, but not something that Troupe runs */
    TROUPE_NO_MEMORY,   /* memory ran out, on the host or on a device */
    TROUPE_TOO_LONG,    /* the prompt can never fit */
    TROUPE_TEMPLATE,    /* the chat template failed, or refused the conversation */
    TROUPE_BUSY,        /* too many requests are in flight */
    TROUPE_TIMEOUT,     /* a wait or a request ran out of time */
    TROUPE_CANCELLED,   /* the caller cancelled it */
    TROUPE_STOPPED,     /* troupe_stop was called */
    TROUPE_NOT_FINITE,  /* the model produced NaN or infinity for this request */
    TROUPE_DEVICE,      /* a device or its driver failed */
    TROUPE_SYSTEM,      /* the operating system refused something */
    TROUPE_FORKED       /* the handle was opened by another process, before a fork */
} troupe_status;

typedef struct troupe_error {
    troupe_status status;
    const char *message; /* the cause and, where there is one, the remedy */
    const char *field;   /* the option or request field at fault, or NULL */
} troupe_error;

/* A fixed lower-case name, such as "too_long". */
TROUPE_API const char *troupe_status_name(troupe_status status);
TROUPE_API void troupe_error_release(troupe_error *error);

/* ---- Opening an engine ---------------------------------------------------------------------- */

typedef struct troupe_engine troupe_engine;

typedef enum troupe_log_level {
    TROUPE_LOG_ERROR,
    TROUPE_LOG_WARNING,
    TROUPE_LOG_INFO,
    TROUPE_LOG_DEBUG
} troupe_log_level;

/* Called from any thread, including Troupe's own, and from several at once. It must not block for
 * long or call Troupe. The message has no final newline, and is valid until the function
 * returns. */
typedef void troupe_log_fn(void *context, troupe_log_level level, const char *message);

/* Called on the caller's thread, and only during the call whose options name it. Returning false
 * cancels that call. `total` is 0 while there is nothing to count. */
typedef bool troupe_progress_fn(void *context, const char *phase, uint64_t done, uint64_t total);

/* Thread-safe replacements for realloc and free, with the same alignment. Sizes are never 0, and
 * `release` never gets NULL. Troupe calls them until everything that they allocated has been closed
 * or released. Never grows. */
typedef struct troupe_allocator {
    void *(*reallocate)(void *context, void *pointer, size_t size);
    void (*release)(void *context, void *pointer);
    void *context;
} troupe_allocator;

typedef struct troupe_options {
    size_t size;

    /* The model, and how it is computed. */
    const char *model; /* a Hugging Face model folder; the only field without a default */
    /* One rank for each device: "0", "0,2", "cpu", "cpu,cpu". Default: the first GPUs, or else the
     * CPU, for as many ranks as the other fields ask. With `listen`, the default is one rank. */
    const char *devices;
    const char *dtype; /* "auto", "bfloat16", "float16" (or "half") or "float32" */
    /* "fp8" rounds the layers' matrices to 8 bits as they load. Default: "none". A checkpoint that
     * is quantized already needs no option. */
    const char *quantize;
    const char *kv_dtype; /* "auto", which is the activations' format, or "fp8" */
    /* "auto" or "portable". On a GPU also "own", which does not use cuBLASLt. On a CPU also "avx2",
     * "avx512" or "avx512bf16". */
    const char *kernels;
    const char *chat_template; /* Jinja source to use instead of the model's. It must parse */
    /* Lets a message spell control tokens, and so forge a turn, as transformers does. */
    bool trust_control_tokens;
    bool random_weights; /* for benchmarks: only config.json is needed */

    /* Memory and scheduling. */
    uint64_t kv_bytes;      /* the KV pool's size. Default: what memory_fraction leaves */
    uint64_t swap_bytes;    /* host memory for preempted sequences. Default: none */
    double memory_fraction; /* this engine's share of the device, in (0, 1] */
    const char *preempt;    /* "auto" (the cheaper way), "recompute" or "swap" */
    uint32_t kv_blocks;     /* the KV pool's size in blocks, instead of kv_bytes */
    uint32_t block_size;    /* tokens in a KV block: a power of two from 4 to 256. Default: 16 */
    uint32_t max_context;   /* prompt plus output. Default: the model's, or what fits */
    uint32_t max_batch;     /* sequences that run at once */
    uint32_t step_tokens;   /* tokens in one step, prefill and decode together */
    uint32_t max_queue;     /* requests in flight before troupe_submit says TROUPE_BUSY */
    uint32_t threads;       /* CPU compute threads. Default: the CPUs that this process may use */
    /* Speculative decoding: the most tokens to draft from a sequence's own history and verify in
     * one step. It changes no output. At most 16. Default: none */
    uint32_t speculate;
    bool no_prefix_cache;

    /* One model over several ranks. The ranks in `devices` are child processes, which the library
     * restarts if they die. The other ranks are workers, which connect to `listen`. */
    bool isolate; /* run even a single rank in a child process */
    /* Ranks in each replica. Default: `devices` divided among the replicas */
    uint32_t tensor_parallel;
    uint32_t replicas;  /* copies of the model, which take the ranks in order. Default: 1 */
    uint32_t rank;      /* for a worker: its rank. Default: any that is free */
    const char *listen; /* "HOST:PORT" on which the leader accepts workers */
    const char *leader; /* for a worker: the "HOST:PORT" of its leader */
    /* A shared secret of 16 bytes or more, from which the link's keys are derived. It is required
     * unless the address is loopback. */
    const char *cluster_key;
    const char *collective; /* "nccl", "host", or "auto", which falls back on "host" */
    double join_timeout_s;  /* time for the ranks to connect, and for each to load. Default: 600 */
    double recovery_window_s; /* time for a lost rank to return. Default: 60; negative for none */
    double rank_timeout_s;    /* silence after which a rank or leader counts as lost. Default: 10 */
    double step_timeout_s;    /* time for one step. Default: 60 on a GPU, and 900 on a CPU */

    /* Tracing, callbacks and allocation. */
    const char *trace_path; /* a file to record every message and step in, as Chrome trace JSON */
    troupe_log_fn *log;     /* Default: silence */
    troupe_progress_fn *progress;      /* Default: none */
    void *callback_context;            /* passed to `log` and `progress` */
    const troupe_allocator *allocator; /* Default: realloc and free */

    /* More about the model. Each is a JSON object. */
    const char *config_overrides_json; /* merged over config.json, as for YaRN's rope_scaling */
    const char *template_kwargs_json;  /* template variables, which a request's own override */
} troupe_options;

/* Checks the options against the machine, loads the model and starts the actors. */
TROUPE_API troupe_status troupe_open(const troupe_options *options, troupe_engine **engine,
                                     troupe_error **error);

/* Serves as one rank of the engine at `leader`, and returns TROUPE_OK when that engine closes. The
 * leader may start before or after this call. A child process runs the device. If the child dies or
 * the link is cut, the worker joins again. The leader's options apply, except for `model`,
 * `devices`, `threads` and `memory_fraction`. `progress` is called several times a second
 * throughout, and can stop the worker by returning false. */
TROUPE_API troupe_status troupe_worker_run(const troupe_options *options, troupe_error **error);

/* Refuses new requests, gives those in flight `drain_ms` to finish (forever if negative), cancels
 * the rest, and returns when none is generating. Keep reading each queue, with a timeout, until it
 * has given its last event. After that, troupe_next returns TROUPE_STOPPED to every reader. */
TROUPE_API void troupe_stop(troupe_engine *engine, int64_t drain_ms);

/* Cancels everything, closes the queues that are still open, ends every thread and frees all
 * memory. No other call on this engine or its queues may be running or follow. Accepts NULL.
 *
 * TROUPE_DEVICE means that a device in this process was still stuck in a step after step_timeout_s,
 * so the memory that it might yet touch was not freed. Even then, the engine makes no more
 * callbacks. If the caller is a stage of a pipeline that uses this engine, the result is
 * TROUPE_INVALID, and the engine stays open. */
TROUPE_API troupe_status troupe_close(troupe_engine *engine);

/* ---- Checking before opening ---------------------------------------------------------------- */

typedef enum troupe_verdict {
    TROUPE_VERDICT_OK,
    TROUPE_VERDICT_WARNING,
    TROUPE_VERDICT_FAILURE /* an engine with these options would not open */
} troupe_verdict;

typedef struct troupe_finding {
    troupe_verdict verdict;
    const char *check;   /* such as "devices" or "rank 1" */
    const char *message; /* what was found and, unless that is ok, the remedy */
} troupe_finding;

/* The part of the model, and the memory, that one rank would hold. */
typedef struct troupe_share {
    const char *device;
    uint32_t heads;
    uint32_t kv_heads;
    uint64_t weight_bytes;
    uint64_t workspace_bytes;
    uint64_t kv_bytes;   /* 0 if no pool could be sized */
    uint64_t free_bytes; /* free before weights, workspace and KV pool; 0 if it is not known */
    bool is_gpu;
    bool is_estimate; /* the device is not on this machine */
} troupe_share;

typedef struct troupe_report {
    troupe_verdict verdict; /* the worst verdict of any finding */
    const troupe_finding *const *findings;
    size_t finding_count;
    const troupe_share *const *shares; /* by rank; none if an earlier check failed */
    size_t share_count;
    uint32_t max_context; /* the longest context that fits; 0 if none does, or it is not known */
    uint64_t kv_tokens;   /* tokens that the KV pool holds, over all sequences */
} troupe_report;

/* Makes the checks of troupe_open without loading weights. A failed check is a finding in the
 * report, and not an error of this call. The model's folder needs only config.json, and with no
 * `model` only the machine is checked.
 *
 * The call briefly opens each device and the port of `listen`. With several local ranks, it also
 * times them in child processes, on a tiny model that it writes under TMPDIR. `progress` can cancel
 * it. */
TROUPE_API troupe_status troupe_check(const troupe_options *options, troupe_report **report,
                                      troupe_error **error);

/* As troupe_check, for `tensor_parallel` devices on another machine, each with `device_bytes` of
 * memory. The devices are GPUs unless `devices` is "cpu". If `device_bytes` is 0, memory is not
 * checked, and the devices are by default of this machine's kind. */
TROUPE_API troupe_status troupe_check_plan(const troupe_options *options, uint64_t device_bytes,
                                           troupe_report **report, troupe_error **error);
TROUPE_API void troupe_report_release(troupe_report *report);

/* The CPUs that this process may use, given its affinity and its control group. */
TROUPE_API uint32_t troupe_cpu_count(void);
/* The GPUs that this process may use. A GPU that is present but unusable is an error. */
TROUPE_API troupe_status troupe_gpu_count(uint32_t *count, troupe_error **error);

/* ---- Requests ------------------------------------------------------------------------------- */

#define TROUPE_MAX_CHOICES 128
#define TROUPE_MAX_TOP_LOGPROBS 20
#define TROUPE_MAX_LOGIT_BIASES 1024
#define TROUPE_MAX_STOPS 64 /* the limit for stop strings, and also for stop tokens */
#define TROUPE_MAX_STOP_BYTES 256

typedef uint64_t troupe_id; /* never 0, and not reused by its engine */

/* Never grows. For a message with other fields, use messages_json. */
typedef struct troupe_message {
    const char *role;
    const char *content;
} troupe_message;

/* Never grows. */
typedef struct troupe_logit_bias {
    int32_t token;
    float bias; /* in [-100, 100] */
} troupe_logit_bias;

typedef enum troupe_tool_choice {
    TROUPE_TOOLS_AUTO,    /* the model may call a tool */
    TROUPE_TOOLS_NONE,    /* the model is not shown the tools */
    TROUPE_TOOLS_REQUIRED /* the model must call a tool, with arguments that fit its schema */
} troupe_tool_choice;

typedef struct troupe_request {
    size_t size;
    void *user_data; /* comes back in every event */

    /* The input: exactly one of prompt, prompt_tokens, messages and messages_json. Messages go
     * through the model's chat template, and a control token spelt inside one is ordinary text. */
    const char *prompt;
    size_t prompt_size; /* in bytes; 0 if `prompt` ends at its first NUL */
    const int32_t *prompt_tokens;
    size_t prompt_token_count;
    const troupe_message *messages;
    size_t message_count;
    const char *messages_json; /* a JSON array, for messages with more than two fields */
    /* A JSON array that the template sees as `tools`. The schema of a tool with "strict": true is
     * enforced exactly, or refused. Any other tool's schema never fails a request. */
    const char *tools_json;
    const char *template_kwargs_json; /* a JSON object of further template variables */

    /* What ends a choice. By default neither a stop string nor a stop token is part of the text.
     * Stop strings are matched only in `text`, and not in reasoning or tool calls. */
    const char *const *stop;
    size_t stop_count;
    const int32_t *stop_tokens;
    size_t stop_token_count;
    uint32_t max_tokens;  /* Default: the rest of the context */
    uint32_t min_tokens;  /* before this many tokens, only the context's end stops a choice */
    uint32_t max_context; /* prompt plus output. Default: the engine's */
    bool ignore_eos;

    /* Sampling. Zero turns each control off, so the default is greedy. They apply in this order:
     * bias, penalties, temperature, top_k, top_p, min_p. */
    bool has_seed; /* if false, Troupe draws a seed, and `seed` must be 0 */
    uint64_t seed;
    const troupe_logit_bias *logit_biases;
    size_t logit_bias_count;
    float repetition_penalty; /* over prompt and output; 1 is also off */
    float presence_penalty;   /* over the output, in [-2, 2] */
    float frequency_penalty;  /* over the output, in [-2, 2] */
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    uint32_t choices; /* answers to this one prompt, each with its own random stream. Default: 1 */

    /* What comes back. The logprob of each output token is always returned. */
    uint32_t top_logprobs; /* how many of the likeliest tokens to report at each position */
    bool prompt_logprobs;
    bool keep_special_tokens; /* include special tokens in the text */

    /* Scheduling. None of these changes the output. */
    int32_t priority;       /* lower runs first: each unit counts as arriving a second later */
    uint32_t timeout_ms;    /* from submit to the last token. Default: none */
    const char *cache_salt; /* in a tenant, only requests with equal salts share cached prefixes */

    /* Structured output. The text has this form unless a stop or a limit cuts it short. Set at most
     * one of json_schema, one_of and regex, and none with min_tokens or ignore_eos. Reasoning may
     * come before the text. */
    const char *json_schema;
    const char *const *one_of; /* the text is exactly one of these */
    size_t one_of_count;

    /* Tools and reasoning. */
    troupe_tool_choice tool_choice;
    bool single_tool_call; /* end a choice at its first call */
    bool keep_markup;      /* do not convert reasoning and tool calls, in the input or the output */
    const char *tool_name; /* the tool in tools_json that must be called, exactly once */

    /* More scheduling fields. */
    bool timeout_from_start; /* timeout_ms starts when the request first runs */
    uint8_t unused[7];       /* leave it zero */
    /* The request's owner. Tenants get equal shares of a busy engine, and share no cached
     * prefix. */
    const char *tenant;

    /* More on structured output, tools and reasoning. */
    const char *regex; /* the whole text matches this pattern */
    /* The names of the only tools in tools_json that may be called. The model still sees all. */
    const char *const *allowed_tools;
    size_t allowed_tool_count;
    /* Such as "low" or "high", for templates that read it. "none" turns thinking off. */
    const char *reasoning_effort;

    /* More on the input and the text. */
    uint32_t truncate_prompt_tokens; /* keep at most this many of the prompt's last tokens */
    bool continue_final_message; /* the reply goes on from the last message, and opens no turn */
    bool no_generation_prompt;   /* the template does not open the assistant's turn */
    bool no_special_tokens;      /* the tokenizer adds no token, such as BOS, to `prompt` */
    bool chat_special_tokens;    /* it adds those tokens to a chat, beside the template's own */
    bool keep_stop_string;       /* the text ends with the stop string or stop token */
    uint8_t unused_end[7];       /* leave it zero */
} troupe_request;

typedef enum troupe_finish_reason {
    TROUPE_FINISH_NONE,      /* still going, or ended by the request's error */
    TROUPE_FINISH_STOP,      /* an end token, stop token or stop string */
    TROUPE_FINISH_LENGTH,    /* max_tokens, or the end of the context */
    TROUPE_FINISH_TOOL_CALLS /* as STOP, for a choice that has called a tool */
} troupe_finish_reason;

/* Never grows. */
typedef struct troupe_logprob {
    int32_t token;
    float logprob;
} troupe_logprob;

/* Never grows. */
typedef struct troupe_tool_call {
    const char *id;
    const char *name;
    const char *arguments; /* JSON */
} troupe_tool_call;

typedef enum troupe_part_kind {
    TROUPE_PART_TEXT,
    TROUPE_PART_REASONING,
    TROUPE_PART_CALL,     /* opens a tool call: `text` is the tool's whole name */
    TROUPE_PART_ARGUMENTS /* a piece of the JSON object of the call that was opened last */
} troupe_part_kind;

/* A piece of a reply. A call's arguments are whole when a part of another kind comes, or when the
 * choice ends without being cut short. Skip kinds that you do not know. Never grows. */
typedef struct troupe_part {
    troupe_part_kind kind;
    const char *text; /* valid UTF-8 with a NUL after it, and never empty */
    size_t text_size;
    const char *call_id; /* for CALL, or else NULL */
} troupe_part;

/* A run of tokens. Logprobs come from the model's own logits, before any sampling control. */
typedef struct troupe_output {
    const char *text; /* valid UTF-8 with a NUL after it; may lag the tokens, and may be empty */
    size_t text_size;
    size_t token_count;
    const int32_t *tokens;
    const float *logprobs;
    const troupe_logprob *top_logprobs; /* top_logprob_count for each token, likeliest first */
    uint32_t top_logprob_count;
    uint32_t choice;
    troupe_finish_reason finish_reason; /* set on a choice's last output */

    /* In a chat, reasoning and tool calls are taken out of `text`. A call is delivered whole, after
     * its last token. */
    const char *reasoning; /* valid UTF-8 with a NUL after it, and may be empty */
    size_t reasoning_size;
    const troupe_tool_call *tool_calls;
    size_t tool_call_count;

    /* The text, reasoning and calls again, in the order of the reply. Neighbours differ in kind,
     * unless both are CALL. Only here does a call appear before it is whole. */
    const troupe_part *parts;
    size_t part_count;
    const char *stop_string;        /* the stop string that ended the choice here, or NULL */
    int32_t stop_token;             /* the end token or stop token that did, or -1 */
    uint32_t reasoning_token_count; /* how many of `tokens` are reasoning, or its markers */
} troupe_output;

typedef struct troupe_usage {
    uint64_t prompt_tokens;
    uint64_t cached_tokens;    /* prompt tokens that the prefix cache supplied */
    uint64_t output_tokens;    /* over all choices */
    uint64_t reasoning_tokens; /* the output tokens that are reasoning, or its markers */
} troupe_usage;

/* Where a request's time went. A phase that it did not finish counts until the request's end, and
 * any later phase is 0. All are 0 unless the request had a STARTED event. */
typedef struct troupe_timing {
    double queue_s;   /* from submit until it first ran */
    double prefill_s; /* from then until its first token */
    double decode_s;  /* from its first token to its last */
} troupe_timing;

/* ---- Streaming ------------------------------------------------------------------------------ */

typedef struct troupe_queue troupe_queue;

/* A request's events come in this order. A request that cannot be served gets only FINISHED. Skip
 * kinds that you do not know. */
typedef enum troupe_event_kind {
    TROUPE_EVENT_STARTED,       /* the prompt is accepted */
    TROUPE_EVENT_PROMPT_SCORED, /* if asked: `output` scores every prompt token but the first */
    TROUPE_EVENT_OUTPUT,        /* all that one choice has produced since its last OUTPUT */
    TROUPE_EVENT_FINISHED       /* exactly once */
} troupe_event_kind;

typedef struct troupe_event {
    troupe_event_kind kind;
    uint32_t number; /* counts this request's events from 0 */
    troupe_id id;
    void *user_data;
    const int32_t *prompt_tokens; /* STARTED */
    size_t prompt_token_count;    /* STARTED */
    const troupe_output *output;  /* PROMPT_SCORED, OUTPUT */
    const troupe_usage *usage;    /* FINISHED */
    const troupe_error *error;    /* FINISHED: NULL on success. It belongs to the event */
    const troupe_timing *timing;  /* FINISHED */
} troupe_event;

/* A queue carries the events of any number of requests. */
TROUPE_API troupe_status troupe_queue_open(troupe_engine *engine, troupe_queue **queue,
                                           troupe_error **error);

/* Sets how many requests this queue may have in flight. The default is the engine's max_queue.
 * Limit a queue whose reader may stall, so that its unread requests cannot make the engine busy for
 * everyone. */
TROUPE_API void troupe_queue_limit(troupe_queue *queue, uint32_t requests);

/* Cancels the queue's requests and drops their events. No other call on this queue may be running
 * or follow. Accepts NULL. */
TROUPE_API void troupe_queue_close(troupe_queue *queue);

/* Checks the request's fields and returns without waiting. A fault in the input's text, JSON or
 * length is reported later, in FINISHED. On TROUPE_OK exactly one FINISHED will follow; on any
 * other status, no event will. A request is in flight until its FINISHED is read. So after
 * TROUPE_BUSY, try again when you have read a FINISHED, or after a pause if others share the
 * engine. `id` may be NULL. */
TROUPE_API troupe_status troupe_submit(troupe_queue *queue, const troupe_request *request,
                                       troupe_id *id, troupe_error **error);

/* Waits up to `timeout_ms` (forever if negative) for an event. Returns TROUPE_OK, TROUPE_TIMEOUT or
 * TROUPE_STOPPED. A slow reader delays nobody: its text is merged into fewer, larger events. With
 * several readers, each event goes to one of them. One reader may get a request's FINISHED while
 * another is still handling its OUTPUT, so use `number` to put events in order. */
TROUPE_API troupe_status troupe_next(troupe_queue *queue, int64_t timeout_ms, troupe_event **event);
TROUPE_API void troupe_event_release(troupe_event *event);

/* A descriptor that is readable while troupe_next would not wait. Poll it; never read or close it.
 * If you poll edge-triggered, call troupe_next with a timeout of 0 until it gives no event. Take it
 * out of your event loop before the queue closes. It is -1 in a child of fork. */
TROUPE_API int troupe_queue_fd(const troupe_queue *queue);

/* Ends a request with TROUPE_CANCELLED, after the output that it already has. Does nothing if the
 * request has finished. */
TROUPE_API void troupe_cancel(troupe_engine *engine, troupe_id id);

/* ---- Lists of prompts ----------------------------------------------------------------------- */

/* A list is a set of requests that differ only in their prompts. Their other fields are stored
 * once, and together they get one request's share of a busy engine. */
typedef struct troupe_list troupe_list;

/* Never grows. The fields are as in troupe_request. Set exactly one of prompt and prompt_tokens. */
typedef struct troupe_list_item {
    void *user_data;
    const char *prompt;
    size_t prompt_size;
    const int32_t *prompt_tokens;
    size_t prompt_token_count;
} troupe_list_item;

/* Checks and copies the fields that the prompts share. `shared` has no input and no user_data. Its
 * timeout_ms counts from this call, unless timeout_from_start is set. */
TROUPE_API troupe_status troupe_list_open(troupe_engine *engine, const troupe_request *shared,
                                          troupe_list **list, troupe_error **error);
/* As troupe_submit, on a queue of the list's engine. Each item is a request with its own id and
 * events. */
TROUPE_API troupe_status troupe_list_submit(troupe_queue *queue, troupe_list *list,
                                            const troupe_list_item *item, troupe_id *id,
                                            troupe_error **error);
/* Items that are in flight keep running. */
TROUPE_API void troupe_list_release(troupe_list *list);

/* ---- One call ------------------------------------------------------------------------------- */

typedef struct troupe_result {
    const char *text; /* the text of the first choice */
    const troupe_output *const *choices;
    size_t choice_count;
    const int32_t *prompt_tokens;
    size_t prompt_token_count;
    const troupe_output *prompt_scores; /* as in PROMPT_SCORED, or NULL */
    const troupe_usage *usage;
} troupe_result;

/* Submits a request and waits for the whole of its answer. */
TROUPE_API troupe_status troupe_generate(troupe_engine *engine, const troupe_request *request,
                                         troupe_result **result, troupe_error **error);
TROUPE_API void troupe_result_release(troupe_result *result);

/* ---- Inspecting an engine ------------------------------------------------------------------ */

typedef struct troupe_info {
    const char *architecture; /* as in config.json */
    const char *device;       /* such as "GPU 0 (NVIDIA H100 80GB HBM3)" */
    const char *dtype;
    uint64_t parameters;
    uint64_t weight_bytes;
    uint64_t step_weight_bytes; /* the bytes of weights that a step of one token reads */
    uint64_t kv_token_bytes;
    uint32_t vocabulary; /* token ids are below this */
    uint32_t max_context;
    uint32_t max_batch;
    uint32_t step_tokens;
    uint32_t max_queue;
    uint32_t block_size;
    uint32_t kv_blocks;
    uint32_t swap_blocks;
    bool has_chat_template;

    /* The sampling that generation_config.json suggests. To use it, copy it into your request. */
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    float repetition_penalty;

    uint64_t device_bytes; /* reserved on the device for weights, workspace and KV pool */

    /* The model's cost in floating-point operations. A multiply and its add count as two. */
    uint64_t token_flops;     /* to take one token through the layers, apart from attention */
    uint64_t attention_flops; /* added for each position that the token attends to */
    uint64_t logits_flops;    /* added if the next token is sampled from its logits */

    uint32_t replicas; /* each has its own max_batch, step_tokens and KV pool */
    /* Ranks in each replica. `device` names the first, and sizes are summed over them. */
    uint32_t ranks;
    const char *collective; /* "nccl", "host", or "none" for a single rank */
    /* Variables that NCCL needed, such as "NCCL_P2P_DISABLE=1", or "". */
    const char *collective_settings;

    /* "none", "fp8", "awq", "gptq", "int4" or "mxfp4". In a quantized model, `dtype` is the format
     * of the weights that are not quantized. */
    const char *quantization;
    const char *kv_dtype; /* "fp8", or the activations' format, which on a CPU is "float32" */

    /* For each layer, the most tokens that a token attends to: its sliding window, or
     * UINT32_MAX. */
    const uint32_t *windows;
    uint32_t layers;
    /* Each layer's part of attention_flops, and the bytes of a token's KV that the layer reads. */
    const uint64_t *layer_attention_flops;
    const uint64_t *layer_kv_bytes;

    /* For a mixture of experts, or else 0. In each of `expert_layers` layers, a token picks
     * `experts_per_token` of `experts`. step_weight_bytes and token_flops count only those. */
    uint32_t expert_layers;
    uint32_t experts;
    uint32_t experts_per_token;
    uint64_t expert_bytes; /* of one expert in one layer */
} troupe_info;

/* What was loaded, with every default resolved. It belongs to the engine. */
TROUPE_API const troupe_info *troupe_engine_info(const troupe_engine *engine);

/* Statistics are numbered from 0. troupe_stat_name returns a static string, or NULL past the last.
 * The manual lists the statistics, and their numbers may change between versions. troupe_stat
 * returns 0 for an unknown name. */
TROUPE_API const char *troupe_stat_name(size_t index);
TROUPE_API uint64_t troupe_stat(const troupe_engine *engine, const char *name);

/* The rings between the actors are numbered from 0, with a NULL name past the last. A name belongs
 * to the engine, and is meant for display. A ring's depth is its count of unread messages. */
TROUPE_API const char *troupe_ring_name(const troupe_engine *engine, size_t index);
TROUPE_API uint32_t troupe_ring_depth(const troupe_engine *engine, size_t index);

/* A static string: "ready", "forming", "absent" or "failed". NULL past the last rank of the last
 * replica. */
TROUPE_API const char *troupe_rank_state(const troupe_engine *engine, uint32_t rank);

/* TROUPE_OK while the engine can serve; otherwise TROUPE_STOPPED, or the error that broke it. */
TROUPE_API troupe_status troupe_health(const troupe_engine *engine, troupe_error **error);

/* A device's peak bandwidth and arithmetic rate. You set `size`, and Troupe fills the rest. */
typedef struct troupe_ceilings {
    size_t size;
    double read_bytes_per_s; /* reading far more device memory than any cache holds */
    double flops_per_s; /* in a large matrix product, in the format that the engine computes in */
    double fp8_flops_per_s; /* the same for FP8 weights; 0 unless the engine multiplies in FP8 */
    uint64_t cache_bytes;   /* the size of the device's caches; 0 if it is not known */
} troupe_ceilings;

/* Times the engine's device for under a second, using extra memory and threads meanwhile. The
 * measurement and any requests in flight slow each other, so measure an idle engine. */
TROUPE_API troupe_status troupe_ceilings_measure(const troupe_engine *engine,
                                                 troupe_ceilings *ceilings, troupe_error **error);

/* ---- Tokenizing ----------------------------------------------------------------------------- */

typedef struct troupe_tokenizer troupe_tokenizer;

typedef struct troupe_prompt {
    const char *text; /* with a NUL after it */
    size_t text_size;
    const int32_t *tokens;
    size_t token_count;
} troupe_prompt;

/* Loads a model's tokenizer and chat template, and no weights. Of the options it uses `model`,
 * `chat_template`, `template_kwargs_json`, `trust_control_tokens` and `allocator`. */
TROUPE_API troupe_status troupe_tokenizer_open(const troupe_options *options,
                                               troupe_tokenizer **tokenizer, troupe_error **error);

/* No other call on this tokenizer may be running or follow. Accepts NULL. */
TROUPE_API void troupe_tokenizer_close(troupe_tokenizer *tokenizer);

/* The tokenizer belongs to the engine. NULL if the engine has random weights and the model's folder
 * has no tokenizer. */
TROUPE_API const troupe_tokenizer *troupe_engine_tokenizer(const troupe_engine *engine);

/* The text and tokens that the model would be given for this request's input. */
TROUPE_API troupe_status troupe_tokenize(const troupe_tokenizer *tokenizer,
                                         const troupe_request *request, troupe_prompt **prompt,
                                         troupe_error **error);
TROUPE_API void troupe_prompt_release(troupe_prompt *prompt);

/* A JSON object with the special tokens, such as "eos_token", and with "chat_template" if there is
 * one. It belongs to the tokenizer. */
TROUPE_API const char *troupe_tokenizer_info_json(const troupe_tokenizer *tokenizer);

/* One token's bytes, which may be part of a character and have no NUL after them. They belong to
 * the tokenizer. NULL if there is no such token. */
TROUPE_API const char *troupe_token_bytes(const troupe_tokenizer *tokenizer, int32_t token,
                                          size_t *size);

#ifdef __cplusplus
}
#endif

#endif
