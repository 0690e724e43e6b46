/* A model folder, read and checked on the host, and then placed on a device. */
#pragma once

#include "kernels/device.h"
#include "model/config/model_config.h"

struct model_size {
    uint64_t parameters;
    uint64_t bytes;
    /* What one token multiplies by: all but an untied embedding and the experts that it does not
     * pick. These bytes leave out any padding, and so do expert_bytes. */
    uint64_t step_parameters;
    uint64_t step_bytes;
    uint64_t expert_bytes; /* of all the matrices of one expert in one layer, on average */
    /* In addition to `bytes`: where the device unpacks one matrix at a time. */
    uint64_t scratch_bytes;
    uint64_t rounded_bytes; /* what `bytes` would be after model_round_to_fp8 */
};

/* As in troupe_info. Only matmuls count. */
struct model_flops {
    uint64_t token;
    uint64_t attention;
    uint64_t logits;
};

/* Plain data, since it may cross a link. */
struct fingerprint {
    char shape[128];   /* in words */
    uint64_t settings; /* a hash of the program */
    uint64_t weights;  /* a hash of samples from every tensor */
};

struct progress {
    troupe_progress_fn *report; /* may be NULL */
    void *context;
};

struct model;
struct snapshot_export;

/* Reads the configs and, unless the weights are random, opens the checkpoint and checks that it
 * holds every tensor in the right shape. Touches no device. `overrides_json` is as in
 * config_override, or NULL. NULL on failure. */
struct model *model_open(const char *folder, const char *overrides_json, bool random_weights,
                         const troupe_allocator *allocator, struct error *error);
/* The same in a child process, from the bytes of its parent's export. Those include the overrides.
 * It opens no file. */
struct model *model_inherit(const char *folder, bool random_weights, const char *bytes, size_t size,
                            const troupe_allocator *allocator, struct error *error);
/* Call this after every device that the model was loaded on has closed. Accepts NULL. */
void model_close(struct model *model);

/* Fails if a file of the model, its tokenizer or its template has changed since model_open
 * began. */
bool model_check_folder(const struct model *model, struct error *error);
/* What a child needs for model_inherit. It lives as long as the model. */
bool model_export(struct model *model, struct snapshot_export *exported, struct error *error);
/* Call this after the last load. The disk can then free a checkpoint that has been deleted. */
void model_close_files(struct model *model);

/* What model_open was given, or "". */
const char *model_overrides(const struct model *model);
const struct model_config *model_config(const struct model *model);
/* The program lives as long as the model, and only model_round_to_fp8, model_set_context and
 * model_shard change it. */
const struct program *model_program(const struct model *model);
/* What the weights will take on this device. */
struct model_size model_size(const struct model *model, const struct device_info *device);
struct model_flops model_flops(const struct model *model);
bool model_fingerprint(const struct model *model, struct fingerprint *print, struct error *error);
/* The format of the model's quantized matrices, including those that will be rounded to FP8. */
enum packing model_packing(const struct model *model);

/* Makes a load round the layers' matrices to FP8. A model that is already in FP8 stays as it is,
 * including any matrices that its publisher left wider. A model in 4 bits is refused. */
bool model_round_to_fp8(struct model *model, struct error *error);
/* Gives the longest context that the model will run, once, before a device opens. If that is above
 * the default, LongRoPE takes its long factors at every position. */
void model_set_context(struct model *model, uint32_t context);
/* Makes the model one rank's shard of itself: its program and size are then the shard's. */
bool model_shard(struct model *model, uint32_t rank, uint32_t ranks, struct error *error);

/* A digest is a hash of every stored byte that a load reads, and is never 0. Normally a load fails
 * if a file has changed in any way since it was opened. Once a digest is expected, a load fails
 * only if its own digest differs, so a file may have been renamed or deleted. Pass 0 to expect
 * none. */
void model_expect_digest(struct model *model, uint64_t digest);
/* The digest of the last load. */
uint64_t model_digest(const struct model *model);
/* The digest that one rank's load would have. `model` is the whole model. This reads the rank's
 * shard, and keeps nothing. */
bool model_digest_shard(const struct model *model, uint32_t rank, uint32_t ranks,
                        struct progress progress, uint64_t *digest, struct error *error);
/* Loads every weight onto a device that was opened with the model's program. Calls on one model
 * must not overlap. */
bool model_load(struct model *model, struct device *device, struct progress progress,
                struct error *error);
