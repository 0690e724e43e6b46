/* The table of flags, and finding one by name. flag_value.c reads their values. */
#include "cli/settings/flags.h"

#include "cli/base/spelling.h"

#define AT(member) .offset = offsetof(struct settings, member)
#define SWITCH(member) .kind = FLAG_SWITCH, AT(member)
#define TEXT(member) .kind = FLAG_TEXT, AT(member)
#define COUNT(member, from) .kind = FLAG_COUNT, AT(member), .min = (from), .max = INT32_MAX
#define SIZE(member, from) .kind = FLAG_SIZE, AT(member), .min = (from), .max = 0x1p62
#define FLOAT(member, from, to) .kind = FLAG_FLOAT, AT(member), .min = (from), .max = (to)
#define SECONDS(member, from) .kind = FLAG_DOUBLE, AT(member), .min = (from), .max = 1e6

const struct flag flags[] = {
    {"system", "TEXT", "A system message to open the conversation with", GROUP_PROMPT,
     TEXT(system)},
    {"raw", NULL, "Continue the prompt as it is, without the chat template", GROUP_PROMPT,
     SWITCH(raw)},
    {"max-tokens", "N", "The longest answer. Default: the rest of the context", GROUP_ANSWER,
     COUNT(request.max_tokens, 1)},
    {"stop", "TEXT", "End the answer before this text. May be repeated", GROUP_ANSWER, FLAG_LIST,
     AT(stop)},

    {"temperature", "T", "Above 1 flattens the odds, and below 1 sharpens them. 0 is greedy",
     GROUP_SAMPLING, FLOAT(request.temperature, 0, 1000)},
    {"top-k", "N", "Draw from the N likeliest tokens. 0 is off", GROUP_SAMPLING,
     COUNT(request.top_k, 0)},
    {"top-p", "P", "Draw from the likeliest tokens that add up to P. 1 is off", GROUP_SAMPLING,
     FLOAT(request.top_p, 0, 1)},
    {"min-p", "P", "Drop tokens under P times the likeliest. 0 is off", GROUP_SAMPLING,
     FLOAT(request.min_p, 0, 1)},
    {"repetition-penalty", "R", "Above 1 discourages tokens that have appeared", GROUP_SAMPLING,
     FLOAT(request.repetition_penalty, 0.01, 100)},
    {"seed", "N", "The same seed gives the same answer", GROUP_SEED, FLAG_SEED, AT(request.seed)},

    {"input", "N", "Prompt tokens in each request. Default: 128", GROUP_BENCH,
     COUNT(workload.input_tokens, 1)},
    {"output", "N", "Output tokens in each request. Default: 128", GROUP_BENCH,
     COUNT(workload.output_tokens, 1)},
    {"requests", "N", "Requests in all. Default: 1", GROUP_BENCH, COUNT(workload.requests, 1)},
    {"concurrency", "N", "Requests in flight at once. Default: no limit", GROUP_BENCH,
     COUNT(workload.concurrency, 1)},
    {"rate", "R", "Poisson arrivals at R a second. Default: all at the start", GROUP_BENCH,
     FLOAT(workload.rate_per_s, 0.001, 1e9)},
    {"runs", "N", "Times to run the workload, with a report for each. Default: 1", GROUP_BENCH,
     .kind = FLAG_COUNT, AT(runs), .min = 1, .max = 1000},

    {"output-file", "FILE", "Write the replies here. Run again to go on after its last whole line",
     GROUP_BATCH, TEXT(output_path)},

    {"host", "HOST", "The address to listen on. Default: 127.0.0.1", GROUP_SERVER,
     TEXT(server.host)},
    {"port", "N", "The port to listen on. Default: 8000. With 0, any that is free", GROUP_SERVER,
     .kind = FLAG_COUNT, AT(server.port), .max = 65535},
    {"name", "NAME", "The model's name in requests. May be repeated. Default: MODEL", GROUP_SERVER,
     FLAG_LIST, AT(server.names)},
    {"api-key", "KEY", "Require it. May be repeated. Also in TROUPE_API_KEY", GROUP_SERVER,
     FLAG_LIST, AT(server.api_keys)},
    {"allowed-origins", "ORIGIN", "Let this site's pages call. May be repeated, * or a JSON array",
     GROUP_SERVER, FLAG_LIST, AT(server.allowed_origins)},
    {"trust-priority", NULL, "Let clients give a negative priority, which runs first", GROUP_SERVER,
     SWITCH(server.trust_priority)},
    {"max-output", "N", "The longest answer, whatever a request asks for", GROUP_SERVER,
     COUNT(server.max_output, 1)},
    {"max-connections", "N", "Clients being answered at once. Default: 4096", GROUP_SERVER,
     COUNT(server.max_connections, 1)},
    {"max-headers", "SIZE", "Of one request. Default: 32K", GROUP_SERVER, .kind = FLAG_SIZE,
     AT(server.max_header_bytes), .min = 256, .max = 1 << 24},
    {"max-body", "SIZE", "Of one request. Default: 8M", GROUP_SERVER,
     SIZE(server.max_body_bytes, 1)},
    {"max-unread", "SIZE", "Generated while a stream's client reads nothing. Default: no limit",
     GROUP_SERVER, SIZE(server.max_unread_bytes, 1)},
    {"request-memory", "SIZE", "For all bodies, requests and replies in flight. Default: 512M",
     GROUP_SERVER, SIZE(server.request_memory_bytes, 1 << 20)},
    {"response-memory", "SIZE", "For stored responses of /v1/responses. Default: 256M",
     GROUP_SERVER, SIZE(server.response_memory_bytes, 0)},
    {"client-timeout", "S", "To send a request, idle, or read nothing. Default: 30", GROUP_SERVER,
     SECONDS(server.client_timeout_s, 0.1)},
    {"drain-timeout", "S", "For answers to end after SIGTERM. Default: 30", GROUP_SERVER,
     SECONDS(server.drain_timeout_s, 0)},
    {"log-level", "LEVEL", "error, warning, info or debug. Default: info", GROUP_SERVER,
     TEXT(server.log_level), .choices = "error warning info debug"},
    {"log-file", "FILE", "Append the log here, with times, and not to stderr", GROUP_SERVER,
     TEXT(server.log_path)},
    {"log-file-size", "SIZE", "At which it becomes FILE.1, and a new one begins", GROUP_SERVER,
     SIZE(server.log_rotation.max_bytes, 1)},
    {"log-files", "N", "Old ones to keep. Default: 10", GROUP_SERVER, .kind = FLAG_COUNT,
     AT(server.log_rotation.old_files), .min = 1, .max = 1000},

    {"tls-cert", "FILE", "Serve HTTPS with this certificate chain, in PEM", GROUP_TLS,
     TEXT(server.certificate_path)},
    {"tls-key", "FILE", "Its private key. Default: in the same file", GROUP_TLS,
     TEXT(server.key_path)},
    {"tls-password-file", "FILE", "The key's password", GROUP_TLS, TEXT(server.password_path)},
    {"tls-client-ca", "FILE", "Require client certificates from these authorities", GROUP_TLS,
     TEXT(server.client_authority_path)},
    {"tls-crl", "FILE", "Refuse those on these revocation lists", GROUP_TLS,
     TEXT(server.revocations_path)},

    {"hostfile", "FILE", "Plan for these hosts, a line of `HOST slots=N` for each", GROUP_PLAN,
     TEXT(hostfile_path)},
    {"device-memory", "SIZE", "Plan for GPUs of this size; with --devices cpu, for CPUs",
     GROUP_PLAN, SIZE(device_bytes, 1)},

    {"json", NULL, "Print the report as JSON", GROUP_REPORT, SWITCH(json)},

    {"chat-template", "FILE", "A Jinja template to use in place of the model's", GROUP_CHAT,
     TEXT(chat_template_path)},
    {"template-vars", "JSON", "Default variables for the template, as an object", GROUP_CHAT,
     FLAG_OBJECT, AT(options.template_kwargs_json)},
    {"trust-control-tokens", NULL, "Let a message spell control tokens, and so forge a turn",
     GROUP_CHAT, SWITCH(options.trust_control_tokens)},

    {"devices", "LIST", "A rank for each, as in 0 or cpu,cpu. Default: GPUs if any", GROUP_ENGINE,
     TEXT(options.devices), .choices = "cpu 0"},
    {"dtype", "TYPE", "The number format: auto, bfloat16, float16 (or half) or float32",
     GROUP_ENGINE, TEXT(options.dtype), .choices = "auto bfloat16 float16 half float32"},
    {"quantize", "TYPE", "fp8 rounds the weights to 8 bits as they load. Default: none",
     GROUP_ENGINE, TEXT(options.quantize), .choices = "none fp8"},
    {"kv-dtype", "TYPE", "auto, or fp8 for a KV cache in 8 bits", GROUP_ENGINE,
     TEXT(options.kv_dtype), .choices = "auto fp8"},
    {"model-config", "JSON", "An object to merge over config.json, as for YaRN", GROUP_ENGINE,
     FLAG_OBJECT, AT(options.config_overrides_json)},
    {"kernels", "SET", "auto, portable, own (GPU), avx2, avx512 or avx512bf16", GROUP_ENGINE,
     TEXT(options.kernels), .choices = "auto portable own avx2 avx512 avx512bf16"},
    {"threads", "N", "CPU compute threads. Default: the CPUs that may be used", GROUP_ENGINE,
     COUNT(options.threads, 1)},
    {"memory-fraction", "F", "This engine's share of the device's memory. Default: 0.9",
     GROUP_ENGINE, FLAG_DOUBLE, AT(options.memory_fraction), .min = 1e-6, .max = 1},
    {"kv-memory", "SIZE", "The KV pool's, such as 512M or 8GiB. Default: from what is free",
     GROUP_ENGINE, SIZE(options.kv_bytes, 1)},
    {"kv-blocks", "N", "The KV pool's size in blocks, instead", GROUP_ENGINE,
     COUNT(options.kv_blocks, 1)},
    {"block-size", "N", "Tokens in a KV block: a power of two from 4 to 256. Default: 16",
     GROUP_ENGINE, COUNT(options.block_size, 1)},
    {"swap-memory", "SIZE", "Host memory for preempted sequences. Default: none", GROUP_ENGINE,
     SIZE(options.swap_bytes, 0)},
    {"preempt", "HOW", "auto (the cheaper way), recompute or swap", GROUP_ENGINE,
     TEXT(options.preempt), .choices = "auto recompute swap"},
    {"no-prefix-cache", NULL, "Never reuse the KV of an earlier prompt", GROUP_ENGINE,
     SWITCH(options.no_prefix_cache)},
    {"speculate", "N", "Guess up to N tokens from a sequence's own history. Default: 0",
     GROUP_ENGINE, COUNT(options.speculate, 0)},
    {"max-context", "N", "Prompt plus output. Default: the model's, or what fits", GROUP_ENGINE,
     COUNT(options.max_context, 1)},
    {"max-batch", "N", "Sequences that run at once. Default: 256 on a GPU, 64 on a CPU",
     GROUP_ENGINE, COUNT(options.max_batch, 1)},
    {"step-tokens", "N", "Tokens in one step. Default: 4096 on a GPU, 512 on a CPU", GROUP_ENGINE,
     COUNT(options.step_tokens, 1)},
    {"max-queue", "N", "Requests in flight. Default: 4096", GROUP_ENGINE,
     COUNT(options.max_queue, 1)},
    {"random-weights", NULL, "Make weights from config.json alone, for benchmarks", GROUP_ENGINE,
     SWITCH(options.random_weights)},
    {"stats", "FILE", "Write the engine's statistics as JSON at exit", GROUP_ENGINE,
     TEXT(stats_path)},
    {"trace", "FILE", "Record every message and step, for Perfetto", GROUP_ENGINE,
     TEXT(options.trace_path)},

    {"tensor-parallel", "N", "Ranks in each replica. Default: its share of --devices", GROUP_RANKS,
     COUNT(options.tensor_parallel, 1)},
    {"replicas", "N", "Copies of the model, which share the requests. Default: 1", GROUP_RANKS,
     COUNT(options.replicas, 1)},
    {"listen", "HOST:PORT", "Where the leader waits for the remaining ranks", GROUP_RANKS,
     TEXT(options.listen)},
    {"cluster-key-file", "FILE", "The ranks' shared secret. Default: TROUPE_CLUSTER_KEY",
     GROUP_RANKS, TEXT(cluster_key_path)},
    {"collective", "HOW", "How ranks sum: auto, nccl or host", GROUP_RANKS,
     TEXT(options.collective), .choices = "auto nccl host"},
    {"isolate", NULL, "Run even a lone rank as a child, which is restarted if lost", GROUP_RANKS,
     SWITCH(options.isolate)},
    {"join-timeout", "S", "For the ranks to meet, and for each to load. Default: 600", GROUP_RANKS,
     SECONDS(options.join_timeout_s, 0.1)},
    {"recovery-window", "S", "For a lost rank to come back. Default: 60", GROUP_RANKS,
     SECONDS(options.recovery_window_s, 0)},
    {"rank-timeout", "S", "Of silence, before a rank is lost. Default: 10", GROUP_RANKS,
     SECONDS(options.rank_timeout_s, 0.1)},
    {"step-timeout", "S", "For one step. Default: 60 on a GPU, 900 on a CPU", GROUP_RANKS,
     SECONDS(options.step_timeout_s, 0.1)},

    {"no-launcher", NULL, "Run by itself, even under mpirun, srun or torchrun", GROUP_LAUNCH,
     SWITCH(no_launcher)},

    {"leader", "HOST:PORT", "Where the leader listens", GROUP_WORKER, TEXT(options.leader)},
    {"rank", "N", "The rank to be. Default: any that is free", GROUP_WORKER,
     COUNT(options.rank, 1)},

    {"model", "MODEL", "The model, if it is not given as an argument", GROUP_GENERAL,
     TEXT(options.model)},
    {"config", "FILE", "These settings as a JSON object. Flags win", GROUP_GENERAL,
     TEXT(config_path), .is_command_line_only = true},
    {"quiet", NULL, "Print only warnings and errors on stderr", GROUP_GENERAL, SWITCH(quiet),
     .letter = 'q'},
    {"verbose", NULL, "Print details on stderr too", GROUP_GENERAL, SWITCH(verbose), .letter = 'v'},
    {"help", NULL, "Show this help", GROUP_GENERAL, SWITCH(help), .letter = 'h',
     .is_command_line_only = true},
    {"version", NULL, "Show the version", GROUP_GENERAL, SWITCH(version),
     .is_command_line_only = true},
    {0},
};

_Static_assert(sizeof flags / sizeof *flags <= SETTINGS_MAX_FLAGS, "each has a place in `given`");

const struct flag_heading flag_headings[] = {
    {GROUP_SERVER, "The server"},
    {GROUP_TLS, "TLS"},
    {GROUP_PROMPT, "The prompt"},
    {GROUP_ANSWER, "The answer"},
    {GROUP_BENCH, "The workload"},
    {GROUP_SAMPLING, "Sampling"},
    {GROUP_SEED, "The seed"},
    {GROUP_PLAN, "Planning"},
    {GROUP_REPORT, "The report"},
    {GROUP_WORKER, "The worker"},
    {GROUP_CHAT, "Chats"},
    {GROUP_ENGINE, "The engine"},
    {GROUP_RANKS, "Several ranks"},
    {GROUP_LAUNCH, "Launchers"},
    {GROUP_BATCH, "The output"},
    {GROUP_GENERAL, "General"},
    {0},
};

bool flag_was_given(const struct flag *flag, const struct settings *settings)
{
    return settings->given[flag - flags];
}

bool flag_name_is(const char *typed, const char *name)
{
    while (*typed && (*typed == '_' ? '-' : *typed) == *name)
        typed++, name++;
    return !*typed && !*name;
}

const struct flag *flag_find(const char *name)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag_name_is(name, flag->name))
            return flag;
    }
    return NULL;
}

const char *flag_nearest_name(const char *name, unsigned groups)
{
    struct spelling spelling = {name, .may_be_abbreviated = true};
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->group & groups)
            spelling_consider(&spelling, flag->name);
    }
    return spelling.nearest;
}
