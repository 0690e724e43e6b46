/* The API keys that a server accepts. */
#pragma once

#include <openssl/sha.h>

#include "cli/http/request.h"
#include "cli/settings/settings.h"

/* Collects the keys of --api-key, and the comma-separated keys of TROUPE_API_KEY, or else the one
 * in VLLM_API_KEY. Each is kept as its digest, so that a comparison takes the same time whatever
 * key is offered. */
bool keys_collect(struct buffer *keys, const struct server_settings *settings,
                  struct failure *failure);

/* Keys are numbered from 0. With none, everyone counts as key 0. */
uint32_t keys_count(const struct buffer *keys);
/* With no keys, anyone is admitted. A key comes as a bearer token, as the password of Basic
 * authentication, or in x-api-key. Sets the request's `key` only if the key is known. */
bool keys_admit(const struct buffer *keys, struct http_request *request);
