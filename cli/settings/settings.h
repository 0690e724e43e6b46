/* Everything that a command is told by its arguments and its config file. */
#pragma once

#include "cli/base/json.h"
#include "cli/base/log_file.h"

#define DEFAULT_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

/* The groups of flags. Each command takes some of them. */
enum flag_group {
    GROUP_ANSWER = 1 << 0,
    GROUP_BENCH = 1 << 1,
    GROUP_SAMPLING = 1 << 2,
    GROUP_ENGINE = 1 << 3,
    GROUP_RANKS = 1 << 4,
    GROUP_WORKER = 1 << 5,
    GROUP_LAUNCH = 1 << 6,
    GROUP_PLAN = 1 << 7,
    GROUP_REPORT = 1 << 8,
    GROUP_CHAT = 1 << 9,
    GROUP_GENERAL = 1 << 10,
    GROUP_SERVER = 1 << 11,
    GROUP_TLS = 1 << 12,
    GROUP_BATCH = 1 << 13,
    GROUP_PROMPT = 1 << 14,
    GROUP_SEED = 1 << 15,
    /* The groups of every command that opens a model. */
    GROUPS_OPENING = GROUP_CHAT | GROUP_ENGINE | GROUP_RANKS,
};

struct settings;

struct command {
    const char *name;
    const char *operand; /* what may follow MODEL, or NULL */
    const char *summary;
    const char *details;
    unsigned groups;
    bool (*run)(const struct settings *settings, struct failure *failure);
};

struct workload {
    uint32_t input_tokens;
    uint32_t output_tokens;
    uint32_t requests;
    uint32_t concurrency; /* 0: no limit */
    float rate_per_s;     /* 0: all arrive at the start */
};

struct text_list {
    const char *strings[TROUPE_MAX_STOPS];
    size_t count;
};

struct server_settings {
    const char *host;
    uint32_t port;
    struct text_list names;
    struct text_list api_keys;
    struct text_list allowed_origins;
    uint32_t max_output; /* 0: no limit */
    uint32_t max_connections;
    uint64_t max_header_bytes;
    uint64_t max_body_bytes;
    uint64_t max_unread_bytes; /* 0: no limit */
    uint64_t request_memory_bytes;
    uint64_t response_memory_bytes;
    bool trust_priority;
    double client_timeout_s;
    double drain_timeout_s;
    const char *log_level;
    const char *log_path;
    struct log_rotation log_rotation;

    const char *certificate_path;
    const char *key_path;
    const char *password_path;
    const char *client_authority_path;
    const char *revocations_path;
};

/* Flags of vLLM that take effect only once the rest are known. */
struct vllm_settings {
    const char *revision;
    const char *client_authority_path;
    bool requires_client_certificate;
    bool has_neutral_sampling;
};

enum {
    SETTINGS_MAX_FLAGS = 128,
};

struct settings {
    const struct command *command;
    const char *operand;
    troupe_options options; /* `model` is as the user wrote it */
    const char *stats_path;
    const char *chat_template_path;
    char *chat_template; /* the contents of that file */
    const char *cluster_key_path;
    char *cluster_key; /* from that file, or from TROUPE_CLUSTER_KEY */
    bool no_launcher;

    struct server_settings server;
    struct vllm_settings vllm;

    const char *output_path; /* for `batch` */

    const char *hostfile_path;
    uint64_t device_bytes;

    troupe_request request; /* holds --max-tokens and the sampling flags */
    struct text_list stop;
    const char *system;
    bool raw;

    struct workload workload;
    uint32_t runs;
    bool json;

    const char *config_path;
    bool quiet;
    bool verbose;
    bool help;
    bool version;

    bool given[SETTINGS_MAX_FLAGS]; /* indexed like `flags` */
    json_t *kept;                   /* owns the strings that were not arguments */
};

/* `arguments` follow the command's name, and end with NULL. Free the settings even on failure. */
bool settings_parse(struct settings *settings, const struct command *command, char **arguments,
                    struct failure *failure);
void settings_free(struct settings *settings);

/* Makes a string that lives as long as the settings. */
PRINTF_LIKE(2) const char *settings_keep(struct settings *settings, const char *format, ...);

/* Whether the user set the flag that is stored at `member`. */
bool settings_gave(const struct settings *settings, const void *member);
