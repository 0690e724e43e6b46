/* The input flips bits in a valid run of frames, and may add more, so the empty one is a seed. A
 * plan that is accepted then runs on a real device, where the sanitizers see any index that was let
 * by. */
#include <sched.h>
#include <sys/socket.h>

#include "actors/remote/wire/handshake.h"
#include "actors/remote/wire/plan_frame.h"
#include "kernels/cpu/cpu.h"
#include "tests/actors/example_plan.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/tiny_model.h"

struct receiver {
    struct model *model;
    struct device *device;
    struct step *step;
    struct identity identity;
};

static void receiver_open(struct receiver *receiver)
{
    struct error error;
    struct path folder = tiny_model_create((struct tiny_model){.layers = 1});
    struct model *model = receiver->model =
        model_open(folder.text, NULL, false, &allocator_system, &error);
    REQUIRE(model);
    struct device_config config = {
        .ordinal = DEVICE_CPU,
        .program = model_program(model),
        .limits = limits.device,
        .drawable_tokens = TINY_MODEL_TOKENS,
        .kernels = "portable",
        .threads = 1,
        .allocator = &allocator_system,
    };
    const struct device_ops *ops = &cpu_device_ops;
    struct device *device = receiver->device = ops->open(&config, &error);
    REQUIRE(device && model_load(model, device, (struct progress){0}, &error));
    REQUIRE(ops->kv_allocate(device, limits.kv_blocks, limits.swap_blocks, &error));
    REQUIRE(ops->warm_up(device, &error));
    receiver->step = step_new(&limits, &allocator_system);
    REQUIRE(identity_make(&receiver->identity, model, NULL, &error));
}

static bool frame_handle(void *context, const struct frame *frame, struct error *error)
{
    struct receiver *receiver = context;
    struct device *device = receiver->device;
    struct join join;
    if (frame->header.kind == FRAME_CLOSE) {
        text_frame_read(frame, error);
    } else if (frame->header.kind == FRAME_TRANSPORT_FAILED) {
        transport_failure_read(frame, &(struct error){0}, error);
    } else if (frame->header.kind == FRAME_WELCOME) {
        struct welcome welcome;
        if (frame_read(frame, &welcome, sizeof welcome, error))
            welcome_check(&welcome, error);
    } else if (greeting_read(frame, FRAME_JOIN, &join.greeting, error)) {
        if (frame_read(frame, &join, sizeof join, error))
            identity_check(receiver->identity, join.identity, error);
    } else if (plan_read(frame, &limits, TINY_MODEL_TOKENS, &receiver->step->plan, error)) {
        device->ops->launch(device, &receiver->step->plan, receiver->step->results);
        while (device->ops->poll(device, error) == DEVICE_RUNNING)
            sched_yield();
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct receiver receiver;
    if (!receiver.device)
        receiver_open(&receiver);
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct link near;
    struct link far;
    link_open(&near, ends[0], &allocator_system);
    link_open(&far, ends[1], &allocator_system);

    struct error error = {TROUPE_DEVICE, .message = "goodbye"};
    struct join join = {{FRAME_MAGIC, FRAME_VERSION, {0}}, .identity = receiver.identity};
    plan_post(&near, 0, &example, limits.device.caches.count);
    link_post(&near, FRAME_JOIN, 0, &join, sizeof join);
    transport_failure_post(&near, 0, &error);
    struct welcome welcome = {
        .all_ranks = 1,
        .silence_ns = 1,
        .rank_config = {
            .ranks = 1, .ranks_per_device = 1, .drawable_tokens = 1, .limits = limits.device}};
    link_post(&near, FRAME_WELCOME, 0, &welcome, sizeof welcome);
    close_frame_post(&near, &error);
    for (size_t i = 0; i < size; i++) {
        if (i == near.unsent.size)
            buffer_append(&near.unsent, "", 1);
        near.unsent.bytes[i] = (char)(near.unsent.bytes[i] ^ data[i]);
    }
    link_close(&near);
    while (frames_handle(&far, FRAME_SMALL_BYTES, frame_handle, &receiver, &error))
        continue;
    link_close(&far);
    return 0;
}
