"""The handshake and the records of a link, for a proxy that has the cluster key."""

import ctypes
import ctypes.util
import hashlib
import hmac
import itertools
import os
import struct

RECORD_BYTES = 1 << 16
MAC_BYTES = 16
PUBLIC_KEY = slice(12, 44)  # of a greeting
PROOF = slice(44, 76)  # of a join
WORKER_PROOF, LEADER_PROOF, TO_LEADER, TO_WORKER = range(1, 5)

# find_library misses a library that only LD_LIBRARY_PATH leads to.
sodium = ctypes.CDLL(ctypes.util.find_library("sodium") or "libsodium.so.23")
assert sodium.sodium_init() >= 0


def replaced(data, place, new):
    return data[: place.start] + new + data[place.stop :]


class Records:
    """One direction of one connection. Without a key they are in the clear."""

    def __init__(self, key=None):
        self.key = key
        self.nonces = (struct.pack("=Q4x", number) for number in itertools.count())

    def encrypt(self, data):
        if not self.key:
            return data
        out = ctypes.create_string_buffer(len(data) + MAC_BYTES)
        size, none = ctypes.c_uint64(len(data)), ctypes.c_uint64(0)
        sodium.crypto_aead_chacha20poly1305_ietf_encrypt(
            out, None, data, size, None, none, None, next(self.nonces), self.key
        )
        return out.raw

    def read(self, stream, size):
        """Raises EOFError if the stream ends first."""
        wanted = size + (MAC_BYTES if self.key else 0)
        if len(data := stream.read(wanted)) < wanted:
            raise EOFError
        if not self.key:
            return data
        out = ctypes.create_string_buffer(size)
        size, none = ctypes.c_uint64(wanted), ctypes.c_uint64(0)
        status = sodium.crypto_aead_chacha20poly1305_ietf_decrypt(
            out, None, None, data, size, None, none, next(self.nonces), self.key
        )
        assert status == 0, "Troupe sent a record that does not decrypt"
        return out.raw


class Exchange:
    """The proxy's key exchange with one side, in which it plays the other."""

    def __init__(self, cluster_key):
        self.key = hashlib.sha256(cluster_key.encode()).digest() if cluster_key else bytes(32)
        self.secret_key = os.urandom(32)
        self.public_key = self.multiply(b"\x09" + bytes(31))

    def multiply(self, point):
        out = ctypes.create_string_buffer(32)
        assert sodium.crypto_scalarmult(out, self.secret_key, point) == 0
        return out.raw

    def settle(self, greeting, join, peer):
        self.transcript = hashlib.sha256(greeting + replaced(join, PROOF, bytes(32))).digest()
        self.secret = self.multiply(peer[PUBLIC_KEY])

    def proof(self, purpose, secret=bytes(32)):
        return hmac.digest(self.key, bytes([purpose]) + self.transcript + secret, "sha256")

    def records(self, purpose):
        return Records(self.proof(purpose, self.secret))
