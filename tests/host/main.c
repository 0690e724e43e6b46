/* scene_host SCENE DEVICES MODEL OTHER_MODEL [ARGUMENT] */
#include <string.h>

#include "tests/host/host.h"

#define SCENE(name) \
    {               \
#name, name \
    }

static const struct {
    const char *name;
    void (*play)(const struct scene *scene);
} scenes[] = {
    SCENE(two_engines),        SCENE(many_lives),         SCENE(work_in_flight),
    SCENE(exit_without_close), SCENE(stuck_device),       SCENE(callbacks),
    SCENE(failures),           SCENE(foreign_locale),     SCENE(float_modes),
    SCENE(idleness),           SCENE(signal_storm),       SCENE(crash_handler),
    SCENE(broken_pipe),        SCENE(fork_in_mid_stream), SCENE(fork_keeps_no_port),
};

int main(int count, char **arguments)
{
    REQUIRE(count == 5 || count == 6);
    struct scene scene = {arguments[2], arguments[3], arguments[4], arguments[5],
                          .on_gpu = !strstr(arguments[2], "cpu")};
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        if (strcmp(scenes[i].name, arguments[1]) == 0) {
            scenes[i].play(&scene);
            return 0;
        }
    }
    host_fail(__FILE__, __LINE__, "the scene exists");
}
