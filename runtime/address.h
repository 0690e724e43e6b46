/* TCP sockets by "HOST:PORT", where an IPv6 host stands in brackets. Each call looks the name up
 * afresh. Descriptors are non-blocking, close on exec, and send small frames at once. */
#pragma once

#include "runtime/error.h"

struct address_text {
    char text[64];
};

struct interface {
    char name[16];
};

/* `field` is the option that an error is about. */
bool address_check(const char *address, const char *field, struct error *error);

/* With `loopback_only`, any other address is TROUPE_INVALID, before a socket is made for it. */
bool address_listen(const char *address, bool loopback_only, int *fd, struct error *error);
/* A refusal, which shows that the host is up and nobody listens, is TROUPE_NOT_FOUND. */
bool address_connect(const char *address, bool loopback_only, uint64_t timeout_ns, int *fd,
                     struct error *error);
/* -1, with errno set, if there is nobody or no room. */
int address_accept(int listener, struct address_text *peer);
/* The interface that has a connection's own address. It has no name if that is loopback. */
struct interface address_interface(int fd);
