/* What two sides prove and compare before one becomes the other's rank. */
#pragma once

#include "actors/link/frames.h"

enum {
    CLUSTER_KEY_LEAST_BYTES = 16,
};

/* A hash of the shared secret. Having none is a key too. */
struct cluster_key {
    unsigned char bytes[FRAME_TOKEN_BYTES];
    bool is_set;
};

/* Accepts NULL. */
struct cluster_key cluster_key_make(const char *secret);
/* Makes the refusal of an address beyond loopback say what is missing. */
void cluster_key_explain(struct error *error);

bool greeting_make(struct greeting *greeting, struct error *error);
/* From the front of a GREETING or a JOIN. Its errors complete "the other side". */
bool greeting_read(const struct frame *frame, enum frame_kind kind, struct greeting *greeting,
                   struct error *error);

/* Both nonces, under the key. The kind of frame that carries it keeps it from being sent back. */
struct proof {
    unsigned char bytes[FRAME_TOKEN_BYTES];
};

struct proof proof_make(const struct cluster_key *key, enum frame_kind kind,
                        const struct greeting *leader, const struct greeting *worker);
bool proof_equals(struct proof proof, const unsigned char *claimed);

/* Before the model is sliced. `dtype` may be NULL. */
struct identity identity_make(const struct model *model, const char *dtype);
/* Names the first difference. One of the two may have come over a link. */
bool identity_check(struct identity leader, struct identity worker, struct error *error);
