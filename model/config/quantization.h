/* How a checkpoint says that its matrices are quantized. */
#pragma once

#include <jansson.h>

#include "model/config/model_config.h"
#include "runtime/error.h"

#define QUANTIZATION_ADVICE                                                                    \
    "Use the model's unquantized release, or one in FP8 (E4M3) or in 4-bit AWQ (GEMM), GPTQ, " \
    "compressed-tensors int4 or MXFP4"

/* The side files beside config.json, in which an old GPTQ or AWQ checkpoint has its settings. */
#define GPTQ_FILE "quantize_config.json"
#define AWQ_FILE "quant_config.json"

/* Reads a quantization_config, or a side file's object. `side_file` is that file's name or NULL. */
bool quantization_read(struct quantization *quantization, const json_t *settings,
                       const char *side_file, struct error *error);
