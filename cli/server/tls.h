/* The server's side of TLS. */
#pragma once

#include <openssl/ssl.h>

#include "cli/settings/settings.h"

/* Gives NULL if the settings ask for none. A file that is wrong is a failure, never plain HTTP. */
bool tls_open(SSL_CTX **context, const struct server_settings *settings, struct failure *failure);
