/* Translates the values of vLLM's flags, where they differ from those of Troupe's. */
#pragma once

#include "cli/settings/vllm_flags.h"

vllm_reader vllm_read_count;
vllm_reader vllm_read_gibibytes;
vllm_reader vllm_read_opposite;
vllm_reader vllm_read_kv_dtype;
vllm_reader vllm_read_load_format;
vllm_reader vllm_read_speculation;

vllm_reader vllm_read_revision;
vllm_reader vllm_read_download_folder;
vllm_reader vllm_read_token;
vllm_reader vllm_read_rope_scaling;
vllm_reader vllm_read_rope_theta;
vllm_reader vllm_read_generation_config;
vllm_reader vllm_read_sampling;

vllm_reader vllm_read_client_authority;
vllm_reader vllm_read_certificate_rule;

/* Applies `settings->vllm`. Call it once the model and every other flag are set. */
bool vllm_values_finish(struct settings *settings, struct failure *failure);
