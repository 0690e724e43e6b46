/* Encrypts and decrypts records in place, with libsodium. */
#include "actors/remote/wire/cipher.h"

#include <sodium.h>
#include <string.h>

_Static_assert(LINK_KEY_BYTES == crypto_aead_chacha20poly1305_ietf_KEYBYTES &&
                   LINK_MAC_BYTES == crypto_aead_chacha20poly1305_ietf_ABYTES,
               "a link has room for this cipher's keys and MACs");

struct nonce {
    unsigned char bytes[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];
};

static struct nonce nonce_next(struct link_key *key)
{
    struct nonce nonce = {{0}};
    memcpy(nonce.bytes, &key->records, sizeof key->records);
    key->records++;
    return nonce;
}

static void record_encrypt(struct link_key *key, unsigned char *record, size_t size)
{
    struct nonce nonce = nonce_next(key);
    crypto_aead_chacha20poly1305_ietf_encrypt_detached(record, record + size, NULL, record, size,
                                                       NULL, 0, NULL, nonce.bytes, key->bytes);
}

static bool record_decrypt(struct link_key *key, unsigned char *record, size_t size)
{
    struct nonce nonce = nonce_next(key);
    return crypto_aead_chacha20poly1305_ietf_decrypt_detached(
               record, NULL, record, size, record + size, NULL, 0, nonce.bytes, key->bytes) == 0;
}

const struct link_cipher cipher_chacha20_poly1305 = {record_encrypt, record_decrypt};
