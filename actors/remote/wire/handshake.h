/* The handshake by which a worker joins a leader: both prove the cluster key, and compare their
 * builds and models. */
#pragma once

#include "actors/remote/wire/frames.h"

enum {
    CLUSTER_KEY_MIN_BYTES = 16,
};

/* A hash of the shared secret. Without a secret the bytes are zero, and still serve as a key. */
struct cluster_key {
    unsigned char bytes[FRAME_KEY_BYTES];
    bool is_set;
};

/* Accepts NULL. */
struct cluster_key cluster_key_make(const char *secret);
/* Adds the remedy to the error for an address that is not loopback, and so needs a key. */
void cluster_key_explain(struct error *error);

/* One side's part in the key exchange of one connection. */
struct handshake {
    bool is_leader;
    struct greeting greeting; /* this side's */
    unsigned char secret_key[FRAME_KEY_BYTES];
    unsigned char peer_key[FRAME_KEY_BYTES];
    unsigned char transcript[FRAME_KEY_BYTES]; /* a hash of the GREETING and the JOIN */
};

/* Reads the start of a GREETING or a JOIN. In its errors, "it" is the other side. */
bool greeting_read(const struct frame *frame, enum frame_kind kind, struct greeting *greeting,
                   struct error *error);

/* The four calls of a handshake, in order. Each of the first three posts a frame. After each of the
 * last two, that side's link is encrypted. */
bool handshake_greet(struct handshake *leader, struct link *link, struct error *error);
/* `join` lacks only its greeting and proof. */
bool handshake_join(struct handshake *worker, const struct cluster_key *key, struct link *link,
                    const struct frame *greeting, struct join join, struct error *error);
bool handshake_accept(struct handshake *leader, const struct cluster_key *key, struct link *link,
                      const struct frame *frame, struct join *join, struct error *error);
bool handshake_finish(struct handshake *worker, const struct cluster_key *key, struct link *link,
                      const struct frame *proof, struct error *error);

/* Call it before the model is sharded. `dtype` may be NULL. */
bool identity_make(struct identity *identity, const struct model *model, const char *dtype,
                   struct error *error);
/* For a child: checks that its leader is the same build. */
bool identity_check_build(struct identity leader, struct error *error);
/* Fails with the first difference. Either identity may be untrusted input. */
bool identity_check(struct identity leader, struct identity worker, struct error *error);
