/* An X25519 exchange with ephemeral keys. Both proofs and both of the link's keys are HMACs of the
 * whole handshake under the cluster key. The link's keys also cover the exchange's secret, so a
 * cluster key that leaks later cannot decrypt recorded traffic. */
#include "actors/remote/wire/handshake.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

#include "actors/remote/wire/cipher.h"
#include "build_id.h"

#define BUILD TROUPE_VERSION "+" TROUPE_BUILD_ID

_Static_assert(FRAME_KEY_BYTES == crypto_auth_hmacsha256_BYTES, "a proof is one HMAC");
_Static_assert(LINK_KEY_BYTES == crypto_auth_hmacsha256_BYTES, "and so is a link's key");
_Static_assert(FRAME_KEY_BYTES == crypto_scalarmult_BYTES, "a public key is one point");

/* No value that is derived for one purpose serves for another. */
enum purpose {
    PURPOSE_WORKER_PROOF = 1,
    PURPOSE_LEADER_PROOF,
    PURPOSE_KEY_TO_LEADER,
    PURPOSE_KEY_TO_WORKER,
};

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

static bool handshake_start(struct handshake *handshake, bool is_leader, struct error *error)
{
    *handshake = (struct handshake){is_leader, .greeting = {FRAME_MAGIC, FRAME_VERSION, {0}}};
    if (sodium_init() < 0)
        return error_set(error, TROUPE_SYSTEM, "libsodium did not start");
    if (getrandom(handshake->secret_key, FRAME_KEY_BYTES, 0) != FRAME_KEY_BYTES)
        return error_errno(error, errno, "drawing a key");
    crypto_scalarmult_base(handshake->greeting.public_key, handshake->secret_key);
    return true;
}

/* Hashes every byte of both frames except the proof. */
static void transcript_hash(struct handshake *handshake, const struct greeting *leader,
                            const struct join *join)
{
    unsigned char frames[sizeof *leader + sizeof *join];
    memcpy(frames, leader, sizeof *leader);
    memcpy(frames + sizeof *leader, join, sizeof *join);
    memset(frames + sizeof *leader + offsetof(struct join, proof), 0, sizeof join->proof);
    crypto_hash_sha256(handshake->transcript, frames, sizeof frames);
    const struct greeting *peer = handshake->is_leader ? &join->greeting : leader;
    memcpy(handshake->peer_key, peer->public_key, sizeof handshake->peer_key);
}

/* `secret` is the exchange's for a key, and NULL for a proof. */
static void derive(unsigned char *derived, const struct handshake *handshake,
                   const struct cluster_key *key, enum purpose purpose, const unsigned char *secret)
{
    unsigned char message[1 + 2 * FRAME_KEY_BYTES] = {purpose};
    memcpy(message + 1, handshake->transcript, FRAME_KEY_BYTES);
    if (secret)
        memcpy(message + 1 + FRAME_KEY_BYTES, secret, FRAME_KEY_BYTES);
    crypto_auth_hmacsha256(derived, message, sizeof message, key->bytes);
    sodium_memzero(message, sizeof message);
}

static bool proof_is_valid(const unsigned char *proof, const struct handshake *handshake,
                           const struct cluster_key *key, enum purpose purpose)
{
    unsigned char expected[FRAME_KEY_BYTES];
    derive(expected, handshake, key, purpose, NULL);
    return crypto_verify_32(expected, proof) == 0;
}

static bool link_keys_derive(struct link *link, struct handshake *handshake,
                             const struct cluster_key *key, struct error *error)
{
    unsigned char secret[crypto_scalarmult_BYTES];
    if (crypto_scalarmult(secret, handshake->secret_key, handshake->peer_key) != 0)
        return error_set(error, TROUPE_CORRUPT, "its public key is not valid");
    struct link_key *to_leader = handshake->is_leader ? &link->receive_key : &link->send_key;
    struct link_key *to_worker = handshake->is_leader ? &link->send_key : &link->receive_key;
    derive(to_leader->bytes, handshake, key, PURPOSE_KEY_TO_LEADER, secret);
    derive(to_worker->bytes, handshake, key, PURPOSE_KEY_TO_WORKER, secret);
    sodium_memzero(secret, sizeof secret);
    sodium_memzero(handshake->secret_key, sizeof handshake->secret_key);
    return true;
}

bool handshake_greet(struct handshake *leader, struct link *link, struct error *error)
{
    if (!handshake_start(leader, true, error))
        return false;
    link_post(link, FRAME_GREETING, 0, &leader->greeting, sizeof leader->greeting);
    return true;
}

bool handshake_join(struct handshake *worker, const struct cluster_key *key, struct link *link,
                    const struct frame *greeting, struct join join, struct error *error)
{
    struct greeting leader;
    if (!greeting_read(greeting, FRAME_GREETING, &leader, error) ||
        !handshake_start(worker, false, error))
        return false;
    join.greeting = worker->greeting;
    transcript_hash(worker, &leader, &join);
    derive(join.proof, worker, key, PURPOSE_WORKER_PROOF, NULL);
    link_post(link, FRAME_JOIN, 0, &join, sizeof join);
    return true;
}

bool handshake_accept(struct handshake *leader, const struct cluster_key *key, struct link *link,
                      const struct frame *frame, struct join *join, struct error *error)
{
    if (!greeting_read(frame, FRAME_JOIN, &join->greeting, error) ||
        !frame_read(frame, join, sizeof *join, error))
        return false;
    transcript_hash(leader, &leader->greeting, join);
    if (!proof_is_valid(join->proof, leader, key, PURPOSE_WORKER_PROOF))
        return error_set(error, TROUPE_INVALID,
                         "the worker's cluster key is not the leader's. Give both the same "
                         "--cluster-key-file or TROUPE_CLUSTER_KEY");
    if (!link_keys_derive(link, leader, key, error))
        return false;
    unsigned char proof[FRAME_KEY_BYTES];
    derive(proof, leader, key, PURPOSE_LEADER_PROOF, NULL);
    link_post(link, FRAME_PROOF, 0, proof, sizeof proof);
    link->cipher = &cipher_chacha20_poly1305;
    return true;
}

bool handshake_finish(struct handshake *worker, const struct cluster_key *key, struct link *link,
                      const struct frame *proof, struct error *error)
{
    if (proof->header.kind != FRAME_PROOF || proof->header.size != FRAME_KEY_BYTES)
        return frame_reject(proof, error);
    if (!proof_is_valid((const unsigned char *)proof->bytes, worker, key, PURPOSE_LEADER_PROOF))
        return error_set(error, TROUPE_INVALID, "it does not have this worker's cluster key");
    if (!link_keys_derive(link, worker, key, error))
        return false;
    link->cipher = &cipher_chacha20_poly1305;
    return true;
}

bool identity_make(struct identity *identity, const struct model *model, const char *dtype,
                   struct error *error)
{
    const char *overrides = model_overrides(model);
    *identity =
        (struct identity){.build = BUILD, .overrides = XXH64(overrides, strlen(overrides), 0)};
    snprintf(identity->dtype, sizeof identity->dtype, "%s", dtype ? dtype : "");
    return model_fingerprint(model, &identity->model, error);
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

static bool builds_check(struct identity leader, struct identity worker, struct error *error)
{
    return texts_check("build", leader.build, worker.build, sizeof leader.build,
                       "Run one build of Troupe everywhere", error);
}

bool identity_check_build(struct identity leader, struct error *error)
{
    return builds_check(leader, (struct identity){.build = BUILD}, error);
}

bool identity_check(struct identity leader, struct identity worker, struct error *error)
{
    static const char same_model[] = "Give every rank the same model";
    if (!builds_check(leader, worker, error) ||
        !texts_check("model", leader.model.shape, worker.model.shape, sizeof leader.model.shape,
                     same_model, error))
        return false;
    if (leader.model.settings != worker.model.settings)
        return error_set(
            error, TROUPE_UNSUPPORTED,
            "the worker's config.json differs from the leader's in a setting, such as one of RoPE, "
            "norms, windows or experts. %s",
            same_model);
    if (leader.model.weights != worker.model.weights)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "the worker's model has the leader's shape, but other weights. %s",
                         same_model);
    return !worker.dtype[0] ||
           texts_check("--dtype", leader.dtype, worker.dtype, sizeof leader.dtype,
                       "Give it to the leader alone", error);
}
