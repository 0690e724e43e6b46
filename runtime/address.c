/* Resolves a name, and tries each of its addresses in turn. */
#include "runtime/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/link.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
    LOOPBACK_NET = 127,
};

struct parts {
    char host[256];
    const char *port;
};

/* Returns 0 or an errno. */
typedef int attempt_fn(int fd, const struct addrinfo *info, uint64_t timeout_ns);

static bool address_split(const char *address, struct parts *parts)
{
    const char *colon = strrchr(address, ':');
    if (!colon)
        return false;
    size_t size = (size_t)(colon - address);
    bool has_brackets = size > 2 && address[0] == '[' && colon[-1] == ']';
    if (size == 0 || size >= sizeof parts->host || (!has_brackets && memchr(address, ':', size)))
        return false;
    snprintf(parts->host, sizeof parts->host, "%.*s", (int)size - 2 * has_brackets,
             address + has_brackets);
    parts->port = colon + 1;
    long port = strtol(parts->port, NULL, 10);
    return !parts->port[strspn(parts->port, "0123456789")] && port > 0 && port <= UINT16_MAX;
}

bool address_check(const char *address, const char *field, struct error *error)
{
    struct parts parts;
    return address_split(address, &parts) ||
           error_invalid(error, field,
                         "--%s is \"%s\", but must be HOST:PORT, such as 10.0.0.1:29400", field,
                         address);
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == LOOPBACK_NET;
}

static void nodelay_set(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static int listen_attempt(int fd, const struct addrinfo *info, uint64_t timeout_ns)
{
    (void)timeout_ns;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, info->ai_addr, info->ai_addrlen) || listen(fd, SOMAXCONN) ? errno : 0;
}

/* If nobody listens on a local port, the kernel may pick that port as the source, and the socket
 * connects to itself. */
static bool is_self_connected(int fd)
{
    struct sockaddr_storage own = {0};
    struct sockaddr_storage peer = {0};
    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    return memcmp(&own, &peer, sizeof(struct sockaddr_in6)) == 0;
}

static int connect_attempt(int fd, const struct addrinfo *info, uint64_t timeout_ns)
{
    nodelay_set(fd);
    if (connect(fd, info->ai_addr, info->ai_addrlen) != 0 && errno != EINPROGRESS)
        return errno;
    struct pollfd writable = {fd, POLLOUT, 0};
    descriptors_wait(&writable, 1, clock_now_ns() + timeout_ns);
    int failure = ETIMEDOUT;
    if (writable.revents)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    return !failure && is_self_connected(fd) ? ECONNREFUSED : failure;
}

static bool infos_try(const struct addrinfo *infos, attempt_fn *attempt, uint64_t timeout_ns,
                      int *fd, const char *address, struct error *error)
{
    int failure = 0;
    for (const struct addrinfo *info = infos; info; info = info->ai_next) {
        *fd = socket(info->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
        int outcome = *fd < 0 ? errno : attempt(*fd, info, timeout_ns);
        if (outcome == 0)
            return true;
        if (*fd >= 0)
            close(*fd);
        failure = failure == ECONNREFUSED ? failure : outcome;
    }
    error_format_errno(error, failure, "%s", address);
    error->status = failure == ECONNREFUSED ? TROUPE_NOT_FOUND : TROUPE_SYSTEM;
    return false;
}

static bool address_try(const char *address, bool loopback_only, attempt_fn *attempt,
                        uint64_t timeout_ns, int *fd, struct error *error)
{
    struct parts parts;
    if (!address_split(address, &parts))
        return error_set(error, TROUPE_INVALID, "\"%s\" is not HOST:PORT", address);
    struct addrinfo *infos;
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(parts.host, parts.port, &hints, &infos);
    if (status != 0)
        return error_set(error, TROUPE_SYSTEM, "%s: %s", parts.host, gai_strerror(status));
    bool is_allowed = true;
    for (const struct addrinfo *info = infos; info; info = info->ai_next)
        is_allowed &= !loopback_only || is_loopback(info->ai_addr);
    bool succeeded = is_allowed && infos_try(infos, attempt, timeout_ns, fd, address, error);
    freeaddrinfo(infos);
    return is_allowed ? succeeded
                      : error_set(error, TROUPE_INVALID, "%s is not a loopback address", address);
}

bool address_listen(const char *address, bool loopback_only, int *fd, struct error *error)
{
    return address_try(address, loopback_only, listen_attempt, 0, fd, error);
}

bool address_connect(const char *address, bool loopback_only, uint64_t timeout_ns, int *fd,
                     struct error *error)
{
    return address_try(address, loopback_only, connect_attempt, timeout_ns, fd, error);
}

int address_accept(int listener, struct address_text *peer)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int fd = accept4(listener, (struct sockaddr *)&address, &size, SOCKET_FLAGS);
    if (fd < 0)
        return -1;
    nodelay_set(fd);
    *peer = (struct address_text){"an unknown address"};
    getnameinfo((struct sockaddr *)&address, size, peer->text, sizeof peer->text, NULL, 0,
                NI_NUMERICHOST);
    return fd;
}

/* Returns an IPv4 host in its IPv4-mapped IPv6 form, as a dual-stack listener reports it. */
static struct in6_addr host_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    struct in6_addr host = {.s6_addr = {[10] = 0xFF, 0xFF}};
    memcpy(host.s6_addr + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
    return host;
}

struct interface address_interface(int fd)
{
    struct interface interface = {""};
    struct sockaddr_storage own = {0};
    struct ifaddrs *list;
    if (getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0 ||
        getifaddrs(&list) != 0)
        return interface;
    struct in6_addr wanted = host_of((struct sockaddr *)&own);
    for (const struct ifaddrs *at = list; at; at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        if ((family != AF_INET && family != AF_INET6) || is_loopback(at->ifa_addr))
            continue;
        struct in6_addr host = host_of(at->ifa_addr);
        if (IN6_ARE_ADDR_EQUAL(&host, &wanted))
            snprintf(interface.name, sizeof interface.name, "%s", at->ifa_name);
    }
    freeifaddrs(list);
    return interface;
}
