/* The routes that describe the server: its health, its metrics and its model. */
#pragma once

#include "cli/server/routes.h"

route_fn health_get, healthz_get, ready_get, metrics_get, own_metrics_get, version_get, page_get,
    model_get, models_get, tokenizer_info_get;

/* The reason that no work can start, or NULL. If the engine has failed, it is `cause`'s message. */
const char *not_ready_reason(const struct server *server, struct failure *cause);
