/* A response of another API key gets the same error as one that never existed. */
#include "cli/server/response_routes.h"

#include <string.h>

#include "cli/api/responses/store.h"
#include "cli/http/response.h"

static void absent_refuse(struct connection *c, const char *id)
{
    struct failure cause;
    fail_not_stored(&cause, NULL, id);
    connection_refuse(c, HTTP_NOT_FOUND, "not_found", "%s",
                      strchr(id, '/') ? "there is no such route" : cause.message);
}

void response_get(struct server *server, struct connection *c, const char *id)
{
    if (c->request.query && strstr(c->request.query, "stream=true")) {
        connection_refuse(c, HTTP_BAD_REQUEST, "unsupported",
                          "a stored response cannot be streamed again. Leave out stream");
        return;
    }
    struct record *record = response_store_find(server->response_store, c->request.key, id);
    if (!record) {
        absent_refuse(c, id);
        return;
    }
    struct buffer text = {0};
    record_write(&text, record);
    record_release(record);
    connection_respond(c, HTTP_OK, JSON_HEADERS, text.bytes, text.size);
    buffer_free(&text);
}

void response_delete(struct server *server, struct connection *c, const char *id)
{
    if (response_store_delete(server->response_store, c->request.key, id))
        connection_respond_json(
            c, HTTP_OK, json_pack("{ss ss sb}", "id", id, "object", "response", "deleted", true));
    else
        absent_refuse(c, id);
}
