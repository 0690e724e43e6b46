/* One thread streams answers to many clients. A client sends a line, and reads until the end.
 *
 *   epoll_service MODEL_FOLDER PORT
 *   echo "Why is the sky blue?" | nc 127.0.0.1 PORT
 *
 * The engine is one more descriptor in the loop, and batches whatever is in flight. A client that
 * leaves has its request cancelled. Ctrl-C or SIGTERM lets the answers end first. */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <troupe.h>
#include <unistd.h>

enum {
    MAX_DESCRIPTORS = 1000,
    MAX_TOKENS = 256,
};

/* Once a client has a request, only that request's FINISHED closes its socket. */
struct client {
    int socket;
    troupe_id id;
    size_t size;
    char line[4096];
};

static struct client clients[MAX_DESCRIPTORS]; /* by socket */
static troupe_engine *engine;
static troupe_queue *queue;
static int poller;

static int must(int result, const char *what)
{
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static int watch(int descriptor)
{
    struct epoll_event wanted = {EPOLLIN, {.fd = descriptor}};
    must(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &wanted), "epoll_ctl");
    return descriptor;
}

static void client_accept(int listener)
{
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= MAX_DESCRIPTORS)
        close(socket);
    else if (socket >= 0)
        clients[socket] = (struct client){.socket = watch(socket)};
}

static void client_close(struct client *client, const char *error)
{
    dprintf(client->socket, "%s%s\n", error ? "error: " : "", error ? error : "");
    close(client->socket);
}

static void client_read(struct client *client)
{
    ssize_t size =
        read(client->socket, client->line + client->size, sizeof client->line - 1 - client->size);
    if (size < 0 && errno == EAGAIN)
        return;
    if (size <= 0) {
        client_close(client, "expected one line of under 4 KiB");
        return;
    }
    client->size += (size_t)size;
    if (!strchr(client->line, '\n'))
        return;
    client->line[strcspn(client->line, "\r\n")] = '\0';
    epoll_ctl(poller, EPOLL_CTL_DEL, client->socket, NULL);

    troupe_request request = {.size = sizeof request,
                              .user_data = client,
                              .messages = &(troupe_message){"user", client->line},
                              .message_count = 1,
                              .max_tokens = MAX_TOKENS};
    troupe_error *error;
    if (troupe_submit(queue, &request, &client->id, &error) != TROUPE_OK)
        client_close(client, error->message);
    troupe_error_release(error);
}

/* Returns false once the engine has stopped and every event is read. */
static bool event_deliver(int64_t timeout_ms)
{
    troupe_event *event;
    troupe_status status = troupe_next(queue, timeout_ms, &event);
    if (status != TROUPE_OK)
        return status == TROUPE_TIMEOUT;
    struct client *client = event->user_data;
    /* A whole answer fits a socket's buffer, so a short write means that the client has gone. */
    const troupe_output *output = event->output;
    if (event->kind == TROUPE_EVENT_OUTPUT &&
        write(client->socket, output->text, output->text_size) != (ssize_t)output->text_size)
        troupe_cancel(engine, client->id);
    if (event->kind == TROUPE_EVENT_FINISHED) {
        printf("%s after %" PRIu64 " tokens\n",
               troupe_status_name(event->error ? event->error->status : TROUPE_OK),
               event->usage->output_tokens);
        client_close(client, event->error ? event->error->message : NULL);
    }
    troupe_event_release(event);
    return true;
}

static int listener_open(uint16_t port)
{
    struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    must(bind(listener, (struct sockaddr *)&address, size), "bind");
    must(listen(listener, SOMAXCONN), "listen");
    must(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
    printf("listening on port %u\n", ntohs(address.sin_port));
    return listener;
}

static int signals_open(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    return must(signalfd(-1, &set, SFD_CLOEXEC), "signalfd");
}

int main(int argc, char **argv)
{
    char *rest = NULL;
    unsigned long port = argc == 3 ? strtoul(argv[2], &rest, 10) : 0;
    if (!rest || *rest || port > UINT16_MAX) {
        fprintf(stderr, "usage: epoll_service MODEL_FOLDER PORT (0 for any that is free)\n");
        return 2;
    }
    troupe_options options = {.size = sizeof options, .model = argv[1]};
    troupe_error *error;
    if (troupe_open(&options, &engine, &error) != TROUPE_OK ||
        troupe_queue_open(engine, &queue, &error) != TROUPE_OK) {
        fprintf(stderr, "epoll_service: %s\n", error->message);
        exit(1);
    }
    setlinebuf(stdout);
    poller = must(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
    int events = watch(troupe_queue_fd(queue));
    int signals = watch(signals_open());
    int listener = watch(listener_open((uint16_t)port));

    for (struct epoll_event ready = {.data.fd = -1}; ready.data.fd != signals;) {
        if (epoll_wait(poller, &ready, 1, -1) < 1)
            continue;
        if (ready.data.fd == events)
            event_deliver(0);
        else if (ready.data.fd == listener)
            client_accept(listener);
        else if (ready.data.fd != signals)
            client_read(&clients[ready.data.fd]);
    }
    close(listener);
    troupe_stop(engine, 10000);
    while (event_deliver(-1))
        continue;
    troupe_close(engine);
    return 0;
}
