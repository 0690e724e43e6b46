/* Loads the certificate, its key, and the authorities for client certificates. */
#include "cli/http/tls.h"

#include <openssl/err.h>
#include <string.h>

#include "cli/base/input.h"

static bool refuse(const char *flag, const char *path, struct failure *failure)
{
    unsigned long error = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    ERR_clear_error();
    return fail_usage(failure, "%s: %s cannot be used: %s", flag, path,
                      reason ? reason : "it is not PEM");
}

/* Without this callback, OpenSSL would prompt for the password on the terminal. */
static int password_give(char *password, int size, int is_writing, void *given)
{
    (void)is_writing;
    const char *text = given ? given : "";
    snprintf(password, (size_t)size, "%.*s", (int)strcspn(text, "\r\n"), text);
    return (int)strlen(password);
}

static bool identity_load(SSL_CTX *context, const struct server_settings *settings,
                          struct failure *failure)
{
    if (SSL_CTX_use_certificate_chain_file(context, settings->certificate_path) != 1)
        return refuse("--tls-cert", settings->certificate_path, failure);
    struct buffer password = {0};
    if (settings->password_path && !input_read_all(settings->password_path, &password, failure)) {
        buffer_free(&password);
        return fail_wrap(failure, "--tls-password-file");
    }
    const char *path = settings->key_path ? settings->key_path : settings->certificate_path;
    SSL_CTX_set_default_passwd_cb(context, password_give);
    SSL_CTX_set_default_passwd_cb_userdata(context, password.bytes);
    bool is_loaded = SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM) == 1 &&
                     SSL_CTX_check_private_key(context) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    buffer_free(&password);
    return is_loaded || refuse("--tls-key", path, failure);
}

static bool clients_restrict(SSL_CTX *context, const struct server_settings *settings,
                             struct failure *failure)
{
    static const unsigned char name[] = "troupe"; /* sessions cannot resume without an id context */
    const char *authorities = settings->client_authority_path;
    if (SSL_CTX_load_verify_locations(context, authorities, NULL) != 1)
        return refuse("--tls-client-ca", authorities, failure);
    SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(authorities));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_session_id_context(context, name, sizeof name);
    if (!settings->revocations_path)
        return true;
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    X509_LOOKUP *lookup = alloc_check(X509_STORE_add_lookup(store, X509_LOOKUP_file()));
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    return X509_load_crl_file(lookup, settings->revocations_path, X509_FILETYPE_PEM) > 0 ||
           refuse("--tls-crl", settings->revocations_path, failure);
}

bool tls_open(SSL_CTX **context, const struct server_settings *settings, struct failure *failure)
{
    *context = NULL;
    if (settings->revocations_path && !settings->client_authority_path)
        return fail_usage(failure, "--tls-crl needs --tls-client-ca");
    if (!settings->certificate_path)
        return (!settings->key_path && !settings->password_path &&
                !settings->client_authority_path) ||
               fail_usage(failure, "the flags for TLS need --tls-cert");
    *context = alloc_check(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_min_proto_version(*context, TLS1_2_VERSION);
    SSL_CTX_set_options(*context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(*context, SSL_MODE_RELEASE_BUFFERS);
    return identity_load(*context, settings, failure) &&
           (!settings->client_authority_path || clients_restrict(*context, settings, failure));
}
