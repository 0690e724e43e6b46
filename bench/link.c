/* What the cipher adds to a link: CPU time to send and receive one frame over a socket pair. */
#include <sodium.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#include "actors/remote/wire/cipher.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

enum {
    MAX_BYTES = 1 << 20,
    RUN_BYTES = 64 << 20,
};

static double cpu_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

/* Negative on failure. */
static double frame_us(const struct link_cipher *cipher, size_t size)
{
    static const char bytes[MAX_BYTES];
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return -1;
    struct link from;
    struct link to;
    link_open(&from, ends[0], &allocator_system);
    link_open(&to, ends[1], &allocator_system);
    from.cipher = to.cipher = cipher;
    size_t count = RUN_BYTES / size;
    enum link_status status = LINK_FRAME;
    struct frame frame;
    struct error error;
    double start_us = cpu_us();
    for (size_t i = 0; i < count && status == LINK_FRAME; i++) {
        link_post(&from, 0, 0, bytes, size);
        do {
            link_flush(&from);
        } while ((status = link_take(&to, size, &frame, &error)) == LINK_NO_FRAME);
    }
    double each_us = (cpu_us() - start_us) / (double)count;
    link_close(&from);
    link_close(&to);
    return status == LINK_FRAME ? each_us : -1;
}

int main(void)
{
    static const size_t sizes[] = {2 << 10, 20 << 10, MAX_BYTES};
    if (sodium_init() < 0)
        return 1;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        double plain_us = frame_us(NULL, sizes[i]);
        double encrypted_us = frame_us(&cipher_chacha20_poly1305, sizes[i]);
        if (plain_us < 0 || encrypted_us < 0)
            return 1;
        printf("%8zu bytes: %7.1f us in the clear, %7.1f us encrypted\n", sizes[i], plain_us,
               encrypted_us);
    }
    return 0;
}
