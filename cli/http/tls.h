/* The server's side of TLS. */
#pragma once

#include <openssl/ssl.h>

#include "cli/settings/settings.h"

/* Sets `*context` to NULL if the settings ask for no TLS. A bad file is a failure, and never falls
 * back to plain HTTP. */
bool tls_open(SSL_CTX **context, const struct server_settings *settings, struct failure *failure);
