/* The cipher of a link between a leader and a worker. */
#pragma once

#include "runtime/link.h"

/* ChaCha20-Poly1305. A record's number is its nonce, so a replayed or reordered record fails. */
extern const struct link_cipher cipher_chacha20_poly1305;
