/* TCP sockets by "HOST:PORT", with an IPv6 host in brackets. Each call resolves the name again.
 * Descriptors are non-blocking and close on exec, and connections have TCP_NODELAY. */
#pragma once

#include "runtime/error.h"

struct address_text {
    char text[64];
};

struct interface {
    char name[16];
};

/* `field` names the option in the error. */
bool address_check(const char *address, const char *field, struct error *error);

/* With `loopback_only`, any other address fails with TROUPE_INVALID before a socket is made. */
bool address_listen(const char *address, bool loopback_only, int *fd, struct error *error);
/* A refused connection, which shows that the host is up and nobody listens, is TROUPE_NOT_FOUND. */
bool address_connect(const char *address, bool loopback_only, uint64_t timeout_ns, int *fd,
                     struct error *error);
/* Returns -1, with errno set, if no connection is waiting or no descriptor is free. */
int address_accept(int listener, struct address_text *peer);
/* The network interface that has the connection's local address. The name is empty for loopback. */
struct interface address_interface(int fd);
