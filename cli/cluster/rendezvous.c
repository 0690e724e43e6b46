/* Derives the leader's host and port, and the address that the leader must listen on. */
#include "cli/cluster/rendezvous.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/alloc.h"

/* Below the kernel's ephemeral ports, and below torchrun's 29400 and 29500. */
enum {
    FIRST_PORT = 20000,
    PORT_COUNT = 9000,
};

struct resolution {
    bool has_loopback;
    bool is_ipv6_only;
};

char *host_port_join(const char *host, const char *port)
{
    return alloc_format(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

/* Hashes the job's identity, so jobs that share a host seldom share a port. */
static char *port_derive(const struct launcher *launcher)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < sizeof launcher->job / sizeof *launcher->job; i++) {
        for (const char *at = launch_variable(launcher->job[i]); at && *at; at++)
            hash = (hash * 31 + (unsigned char)*at) % PORT_COUNT;
    }
    const char *store = launch_variable("MASTER_PORT");
    if (store && strtoul(store, NULL, 10) == FIRST_PORT + hash)
        hash = (hash + 1) % PORT_COUNT;
    return alloc_format("%u", FIRST_PORT + hash);
}

/* "rack[2-3]n[07,09],other" starts with rack2n07. */
static char *nodes_first(const char *list)
{
    char *host = alloc_zeroed(strlen(list) + 1, 1);
    for (char *end = host; *list && *list != ',';) {
        if (*list != '[') {
            *end++ = *list++;
            continue;
        }
        end = mempcpy(end, list + 1, strspn(list + 1, "0123456789"));
        list = strchrnul(list, ']');
        list += *list != '\0';
    }
    return host;
}

static char *host_derive(const struct launch *launch, struct failure *failure)
{
    const char *named = launch_variable("MASTER_ADDR");
    const char *nodes = launch_variable(launch->launcher->nodes);
    if (launch->local_size == launch->size)
        return alloc_format("127.0.0.1");
    if (named || nodes)
        return named ? alloc_format("%s", named) : nodes_first(nodes);
    (void)fail_usage(failure,
                     "%s started %u ranks, but does not say where rank 0 is. Give --listen "
                     "HOST:PORT, with the name or address of its host",
                     launch->launcher->name, launch->size);
    return NULL;
}

static bool is_literal(const char *host)
{
    return strchr(host, ':') || inet_pton(AF_INET, host, &(struct in_addr){0}) == 1 ||
           strcmp(host, "localhost") == 0;
}

/* All false for a name that does not resolve. */
static struct resolution host_resolve(const char *host)
{
    struct addrinfo *infos;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &infos) != 0)
        return (struct resolution){0};
    struct resolution found = {.is_ipv6_only = true};
    for (const struct addrinfo *info = infos; info; info = info->ai_next) {
        const struct sockaddr_in *four = (const struct sockaddr_in *)info->ai_addr;
        const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)info->ai_addr;
        bool is_six = info->ai_family == AF_INET6;
        found.is_ipv6_only &= is_six;
        found.has_loopback |= is_six ? IN6_IS_ADDR_LOOPBACK(&six->sin6_addr)
                                     : ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    freeaddrinfo(infos);
    return found;
}

/* The leader listens on every interface in two cases. Debian resolves a host's own name to
 * 127.0.1.1, which no other host can reach. And the name that a launcher gives may belong to a
 * service, or have no address yet. */
static char *listener_address(const struct launch *launch, const char *host, const char *port,
                              bool is_derived)
{
    struct resolution found = host_resolve(host);
    bool is_unreachable = !is_literal(host) && launch->local_size != launch->size;
    bool takes_all = found.has_loopback ? is_unreachable : is_derived;
    return host_port_join(!takes_all ? host : found.is_ipv6_only ? "::" : "0.0.0.0", port);
}

static char *given_address(const struct launch *launch, const char *listen, struct failure *failure)
{
    const char *colon = strrchr(listen, ':');
    int size = colon ? (int)(colon - listen) : 0;
    bool has_brackets = size > 2 && listen[0] == '[' && colon[-1] == ']';
    if (size == 0 || (!has_brackets && strchr(listen, ':') != colon)) {
        (void)fail_usage(failure, "--listen is \"%s\", but must be HOST:PORT", listen);
        return NULL;
    }
    SCOPED char *host = alloc_format("%.*s", size - 2 * has_brackets, listen + has_brackets);
    if (strcmp(host, "0.0.0.0") != 0 && strcmp(host, "::") != 0)
        return launch->rank ? host_port_join(host, colon + 1)
                            : listener_address(launch, host, colon + 1, false);
    /* The leader derives its host too, so that it fails when its workers do, and does not wait for
     * them. */
    SCOPED char *leader = host_derive(launch, failure);
    return leader ? host_port_join(launch->rank ? leader : host, colon + 1) : NULL;
}

char *rendezvous_address(const struct launch *launch, const char *listen, struct failure *failure)
{
    if (listen)
        return given_address(launch, listen, failure);
    SCOPED char *host = host_derive(launch, failure);
    if (!host)
        return NULL;
    SCOPED char *port = port_derive(launch->launcher);
    return launch->rank ? host_port_join(host, port) : listener_address(launch, host, port, true);
}
