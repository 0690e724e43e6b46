/* DeepSpeed-MII's RESTful route, as another spelling of a completion. */
#pragma once

#include "cli/api/reply_writer.h"

/* As api_request_parse, with MII's defaults and none of the model's. */
bool mii_request_parse(struct api_request *parsed, json_t *body, struct failure *failure);
/* Plans MII's reply. The reply must be over, and not have failed. */
reply_plan_fn mii_plan;
/* Changes the field in a failure to the name that the MII client wrote. */
void mii_rename_field(struct failure *failure);
