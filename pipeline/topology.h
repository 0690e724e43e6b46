/* Builds a pipeline's stages and the connections between them. */
#pragma once

#include "pipeline/state.h"

/* Validates the stages in `options` as it goes. It starts no thread. */
bool topology_build(troupe_pipeline *pipeline, const troupe_pipeline_options *options,
                    struct error *error);
