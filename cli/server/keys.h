/* The API keys that a server takes. */
#pragma once

#include <openssl/sha.h>

#include "cli/base/heap.h"
#include "cli/settings/settings.h"

/* Those of --api-key, and of TROUPE_API_KEY with commas between. Each is kept as its digest, so
 * that comparing takes the same time whatever is offered. */
bool keys_collect(struct buffer *keys, const struct server_settings *settings,
                  struct failure *failure);

/* Keys are numbered from 0. With none, everyone counts as key 0. */
uint32_t keys_count(const struct buffer *keys);
/* With no keys, anyone is let in. A key comes as a bearer token, or as the password of Basic. Sets
 * `number` only if it is known. */
bool keys_admit(const struct buffer *keys, const struct buffer *authorization, uint32_t *number);
