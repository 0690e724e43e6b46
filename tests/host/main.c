/* host_scenarios SCENARIO DEVICES MODEL OTHER_MODEL [ARGUMENT] */
#include <string.h>

#include "tests/host/host.h"

#define SCENARIO(name) \
    {                  \
#name, name    \
    }

static const struct {
    const char *name;
    void (*play)(const struct scenario *scenario);
} scenarios[] = {
    SCENARIO(two_engines),        SCENARIO(many_opens),         SCENARIO(work_in_flight),
    SCENARIO(exit_without_close), SCENARIO(stuck_device),       SCENARIO(callbacks),
    SCENARIO(failures),           SCENARIO(foreign_locale),     SCENARIO(float_modes),
    SCENARIO(idleness),           SCENARIO(signal_storm),       SCENARIO(crash_handler),
    SCENARIO(broken_pipe),        SCENARIO(fork_in_mid_stream), SCENARIO(fork_keeps_no_port),
};

int main(int count, char **arguments)
{
    REQUIRE(count == 5 || count == 6);
    struct scenario scenario = {arguments[2], arguments[3], arguments[4], arguments[5],
                                .on_gpu = !strstr(arguments[2], "cpu")};
    for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
        if (strcmp(scenarios[i].name, arguments[1]) == 0) {
            scenarios[i].play(&scenario);
            return 0;
        }
    }
    host_fail(__FILE__, __LINE__, "the scenario exists");
}
