/* HMAC-SHA-256 over a nonce from each side. These calls of libsodium's need no set-up. */
#include "actors/link/handshake.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "build_id.h"

_Static_assert(FRAME_TOKEN_BYTES == crypto_auth_hmacsha256_BYTES, "a proof is one HMAC");

struct cluster_key cluster_key_make(const char *secret)
{
    struct cluster_key key = {.is_set = secret != NULL};
    if (secret)
        crypto_hash_sha256(key.bytes, (const unsigned char *)secret, strlen(secret));
    return key;
}

void cluster_key_explain(struct error *error)
{
    struct error cause = *error;
    error_format(error, TROUPE_INVALID, "cluster_key",
                 "%s, so the ranks need a shared key. Give each --cluster-key-file, or set "
                 "TROUPE_CLUSTER_KEY",
                 cause.message);
}

bool greeting_make(struct greeting *greeting, struct error *error)
{
    *greeting = (struct greeting){FRAME_MAGIC, FRAME_VERSION, {0}};
    return getrandom(greeting->nonce, sizeof greeting->nonce, 0) == sizeof greeting->nonce ||
           error_errno(error, errno, "drawing a nonce");
}

bool greeting_read(const struct frame *frame, enum frame_kind kind, struct greeting *greeting,
                   struct error *error)
{
    if (frame->header.kind != kind || frame->header.size < sizeof *greeting ||
        memcmp(frame->bytes, FRAME_MAGIC, sizeof greeting->magic) != 0)
        return error_set(error, TROUPE_CORRUPT, "it does not speak Troupe's protocol");
    memcpy(greeting, frame->bytes, sizeof *greeting);
    return greeting->version == FRAME_VERSION ||
           error_set(error, TROUPE_UNSUPPORTED,
                     "versions %u and %d of the link have met. Run one build of Troupe everywhere",
                     greeting->version, FRAME_VERSION);
}

struct proof proof_make(const struct cluster_key *key, enum frame_kind kind,
                        const struct greeting *leader, const struct greeting *worker)
{
    unsigned char message[1 + 2 * FRAME_TOKEN_BYTES] = {kind};
    memcpy(message + 1, leader->nonce, FRAME_TOKEN_BYTES);
    memcpy(message + 1 + FRAME_TOKEN_BYTES, worker->nonce, FRAME_TOKEN_BYTES);
    struct proof proof;
    crypto_auth_hmacsha256(proof.bytes, message, sizeof message, key->bytes);
    return proof;
}

bool proof_equals(struct proof proof, const unsigned char *claimed)
{
    return crypto_verify_32(proof.bytes, claimed) == 0;
}

struct identity identity_make(const struct model *model, const char *dtype)
{
    struct identity identity = {TROUPE_VERSION "+" TROUPE_BUILD_ID, model_fingerprint(model), ""};
    snprintf(identity.dtype, sizeof identity.dtype, "%s", dtype ? dtype : "");
    return identity;
}

static bool texts_check(const char *what, char *leader, char *worker, size_t size,
                        const char *remedy, struct error *error)
{
    frame_text_clean(leader, size);
    frame_text_clean(worker, size);
    return strcmp(leader, worker) == 0 ||
           error_set(error, TROUPE_UNSUPPORTED, "the worker's %s is %s, but the leader's is %s. %s",
                     what, worker, leader, remedy);
}

bool identity_check(struct identity leader, struct identity worker, struct error *error)
{
    static const char same_model[] = "Give every rank the same model";
    if (!texts_check("build", leader.build, worker.build, sizeof leader.build,
                     "Run one build of Troupe everywhere", error) ||
        !texts_check("model", leader.model.shape, worker.model.shape, sizeof leader.model.shape,
                     same_model, error))
        return false;
    if (leader.model.settings != worker.model.settings)
        return error_set(
            error, TROUPE_UNSUPPORTED,
            "the worker's model has other RoPE, norm or window settings than the leader's. %s",
            same_model);
    if (leader.model.weights != worker.model.weights)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "the worker's model has the leader's shape, but other weights. %s",
                         same_model);
    return !worker.dtype[0] ||
           texts_check("--dtype", leader.dtype, worker.dtype, sizeof leader.dtype,
                       "Give it to the leader alone", error);
}
