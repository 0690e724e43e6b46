/* Scenarios of a host with signal handlers of its own. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/host/host.h"

static atomic_uint caught;
static atomic_uint strays;

static void signal_note(int number)
{
    (void)number;
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    caught++;
    /* The driver's threads have names of their own, or keep the program's. */
    strays += strcmp(name, "host_scenarios") != 0 && strncmp(name, "cuda", 4) != 0;
}

static bool is_for_hosts(int number)
{
    return number != SIGKILL && number != SIGSTOP && number != SIGSEGV && number != SIGBUS &&
           number != SIGILL && number != SIGFPE && (number <= SIGSYS || number >= SIGRTMIN);
}

/* Without SA_RESTART, so that every system call that can be interrupted is. */
static void handlers_install(void)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {.sa_handler = signal_note};
        REQUIRE(!is_for_hosts(number) || sigaction(number, &action, NULL) == 0);
    }
}

static void handlers_check(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (!is_for_hosts(number))
            continue;
        REQUIRE(sigaction(number, NULL, &action) == 0 && action.sa_handler == signal_note);
        REQUIRE(!(action.sa_flags & SA_RESTART) && !sigismember(&blocked, number));
    }
}

void signal_storm(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_engine *engine = engine_open(&options);
    uint64_t digest = answer_digest(engine, short_request());
    troupe_close(engine);

    handlers_install();
    struct itimerval often = {{0, 500}, {0, 500}};
    setitimer(ITIMER_REAL, &often, NULL);
    engine = engine_open(&options);
    REQUIRE(answer_digest(engine, short_request()) == digest);
    troupe_queue *queue;
    troupe_event *event;
    REQUIRE(troupe_queue_open(engine, &queue, NULL) == TROUPE_OK);
    uint64_t start_ms = now_ms();
    REQUIRE(troupe_next(queue, 20, &event) == TROUPE_TIMEOUT && now_ms() - start_ms >= 20);

    /* Now the system would give the signal to any of the library's threads that took it. */
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    work_start(engine, long_request(), 2, NULL);
    pause_ms(5);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);

    handlers_check();
    troupe_stop(engine, 5);
    REQUIRE(troupe_close(engine) == TROUPE_OK && counters.blocks == 0);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    handlers_check();
    REQUIRE(caught > 0 && strays == 0);
}

static void crash_report(int number)
{
    _exit(number == SIGSEGV && gettid() != getpid() ? 0 : 1);
}

static troupe_allocator sound;

static void *crashing_reallocate(void *context, void *pointer, size_t size)
{
    if (gettid() != getpid())
        raise(SIGSEGV);
    return sound.reallocate(context, pointer, size);
}

/* The host's own callback crashes on one of the library's threads. */
void crash_handler(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    sound = counters.allocator;
    counters.allocator.reallocate = crashing_reallocate;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = crash_report}, NULL);
    answer_digest(engine_open(&options), short_request());
    host_fail(__FILE__, __LINE__, "the host's handler ran");
}

void broken_pipe(const struct scenario *scenario)
{
    int ends[2];
    char path[32];
    REQUIRE(signal(SIGPIPE, SIG_DFL) != SIG_ERR && pipe2(ends, O_CLOEXEC) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    options.trace_path = path;
    troupe_engine *engine = engine_open(&options);
    close(ends[0]);
    size_t warnings = counters.lines[TROUPE_LOG_WARNING];
    REQUIRE(troupe_close(engine) == TROUPE_OK);
    REQUIRE(counters.lines[TROUPE_LOG_WARNING] == warnings + 1);
}
