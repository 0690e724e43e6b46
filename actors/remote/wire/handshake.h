/* What two sides prove and compare before one becomes the other's rank. */
#pragma once

#include "actors/remote/wire/frames.h"

enum {
    CLUSTER_KEY_MIN_BYTES = 16,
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

/* One side's part in the key exchange of one connection. */
struct handshake {
    bool is_leader;
    struct greeting greeting; /* this side's */
    unsigned char secret_key[FRAME_TOKEN_BYTES];
    unsigned char peer_key[FRAME_TOKEN_BYTES];
    unsigned char transcript[FRAME_TOKEN_BYTES]; /* a hash of the GREETING and the JOIN */
};

/* From the front of a GREETING or a JOIN. Its errors complete "the other side". */
bool greeting_read(const struct frame *frame, enum frame_kind kind, struct greeting *greeting,
                   struct error *error);

/* The four moves, in order. Each of the first three posts a frame, and after each of the last two
 * that side's link is encrypted. */
bool handshake_greet(struct handshake *leader, struct link *link, struct error *error);
/* `join` lacks only its greeting and proof. */
bool handshake_join(struct handshake *worker, const struct cluster_key *key, struct link *link,
                    const struct frame *greeting, struct join join, struct error *error);
bool handshake_accept(struct handshake *leader, const struct cluster_key *key, struct link *link,
                      const struct frame *frame, struct join *join, struct error *error);
bool handshake_finish(struct handshake *worker, const struct cluster_key *key, struct link *link,
                      const struct frame *proof, struct error *error);

/* Before the model is sliced. `dtype` may be NULL. */
bool identity_make(struct identity *identity, const struct model *model, const char *dtype,
                   struct error *error);
/* For a child: that its leader is of this build. */
bool identity_check_build(struct identity leader, struct error *error);
/* Names the first difference. One of the two may have come over a link. */
bool identity_check(struct identity leader, struct identity worker, struct error *error);
