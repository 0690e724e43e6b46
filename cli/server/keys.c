/* Reads the Authorization and x-api-key headers. */
#include "cli/server/keys.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static bool digest_find(const struct buffer *keys, const unsigned char *digest, uint32_t *number)
{
    bool is_known = false;
    for (size_t at = 0; at < keys->size; at += SHA256_DIGEST_LENGTH) {
        if (CRYPTO_memcmp(keys->bytes + at, digest, SHA256_DIGEST_LENGTH) == 0) {
            *number = (uint32_t)(at / SHA256_DIGEST_LENGTH);
            is_known = true;
        }
    }
    return is_known;
}

static void key_add(struct buffer *keys, const char *key, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)key, size, digest);
    if (size > 0 && !digest_find(keys, digest, &(uint32_t){0}))
        buffer_append(keys, digest, sizeof digest);
}

/* An empty variable may be a secret that failed to arrive, and must not leave the server open. */
static bool variable_check(const struct buffer *keys, const char *name, struct failure *failure)
{
    return !getenv(name) || keys->size > 0 ||
           fail_usage(failure, "%s is empty. Give it a key, or unset it to need none", name);
}

bool keys_collect(struct buffer *keys, const struct server_settings *settings,
                  struct failure *failure)
{
    for (size_t i = 0; i < settings->api_keys.count; i++)
        key_add(keys, settings->api_keys.strings[i], strlen(settings->api_keys.strings[i]));
    for (const char *list = getenv("TROUPE_API_KEY"); list && *list;) {
        size_t size = strcspn(list, ", \r\n");
        key_add(keys, list, size);
        list += size + (list[size] != '\0');
    }
    /* A service that relied on vLLM's variable must not be left open either. */
    const char *vllm_key = getenv("VLLM_API_KEY");
    if (vllm_key && !keys->size)
        key_add(keys, vllm_key, strcspn(vllm_key, "\r\n"));
    return variable_check(keys, "TROUPE_API_KEY", failure) &&
           variable_check(keys, "VLLM_API_KEY", failure);
}

uint32_t keys_count(const struct buffer *keys)
{
    return keys->size ? (uint32_t)(keys->size / SHA256_DIGEST_LENGTH) : 1;
}

static bool key_find(const struct buffer *keys, const char *key, uint32_t *number)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    return digest_find(keys, SHA256((const unsigned char *)key, strlen(key), digest), number);
}

static bool password_find(const struct buffer *keys, const char *encoded, uint32_t *number)
{
    SCOPED char *decoded = alloc_zeroed(strlen(encoded) + 1, 1);
    EVP_DecodeBlock((unsigned char *)decoded, (const unsigned char *)encoded, (int)strlen(encoded));
    const char *colon = strchr(decoded, ':');
    return colon && key_find(keys, colon + 1, number);
}

bool keys_admit(const struct buffer *keys, struct http_request *request)
{
    const char *token = http_credentials(request, "Bearer");
    const char *encoded = http_credentials(request, "Basic");
    const char *key = http_header(request, "x-api-key");
    return keys->size == 0 || (token && key_find(keys, token, &request->key)) ||
           (encoded && password_find(keys, encoded, &request->key)) ||
           (key && key_find(keys, key, &request->key));
}
