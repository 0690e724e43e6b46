/* DeepSpeed-MII's RESTful route, as another spelling of a completion. */
#pragma once

#include "cli/openai/shapes.h"

/* As openai_request_parse, with MII's defaults and none of the model's. */
bool mii_request_parse(struct openai_request *parsed, json_t *body, struct failure *failure);
/* Once the reply is over, and has not failed. */
shape_plan_fn mii_plan;
/* Makes a failure blame the field that the client wrote. */
void mii_rename_field(struct failure *failure);
