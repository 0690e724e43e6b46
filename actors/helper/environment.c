/* Sets only what is needed, and leaves the rest of NCCL's settings to the user. */
#include "actors/helper/environment.h"

#include <stdio.h>
#include <stdlib.h>

void environment_prepare(const struct welcome *welcome, const struct route *route)
{
    enum transport transport = welcome->terms.transport;
    if (transport == TRANSPORT_HOST)
        return;
    if (transport >= TRANSPORT_NCCL_WITHOUT_P2P)
        setenv("NCCL_P2P_DISABLE", "1", true);
    if (transport >= TRANSPORT_NCCL_WITHOUT_SHARED_MEMORY)
        setenv("NCCL_SHM_DISABLE", "1", true);

    /* Without the sign, NCCL would take any interface whose name starts so. */
    char text[32];
    const struct interface *interface =
        welcome->interface.name[0] ? &welcome->interface : &route->interface;
    snprintf(text, sizeof text, "=%.*s", (int)sizeof interface->name, interface->name);
    setenv("NCCL_SOCKET_IFNAME", text, false);

    /* NCCL refuses two ranks on one GPU, unless it takes them for two hosts. */
    snprintf(text, sizeof text, "troupe-rank-%u", welcome->rank);
    if (route->shares_gpu)
        setenv("NCCL_HOSTID", text, true);
}
