/* The deterministic simulator.
 *
 *   simulator [SEEDS [FIRST_SEED]] */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/allocator.h"
#include "tests/simulator/world.h"
#include "text/codec.h"

enum {
    DEFAULT_SEEDS = 5000,
    REPLAY_EVERY = 20,
    SEEDS_TO_REACH_EVERY_PATH = 500,
};

static struct codec *codec_make(void)
{
    struct path folder = tiny_model_create((struct tiny_model){0});
    struct error error;
    struct codec *codec =
        codec_load(&(troupe_options){.model = folder.text}, &allocator_system, &error);
    folder_remove(&folder);
    if (!codec) {
        printf("FAILED: %s\n", error.message);
        exit(1);
    }
    return codec;
}

/* False if any path was never taken. */
static bool tally_print(const struct tally *tally)
{
    bool is_full = true;
#define X(name)                                       \
    printf("%24s %" PRIu64 "\n", #name, tally->name); \
    is_full &= tally->name > 0;
    TALLIES(X)
#undef X
    return is_full;
}

int main(int argc, char **argv)
{
    uint64_t seeds = argc > 1 ? strtoull(argv[1], NULL, 10) : DEFAULT_SEEDS;
    uint64_t first = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    if (seeds == 0 || argc > 3) {
        fprintf(stderr, "usage: simulator [SEEDS [FIRST_SEED]]\n");
        return 2;
    }
    struct codec *codec = codec_make();
    struct tally tally = {0};
    bool replays = true;
    for (uint64_t seed = first; seed < first + seeds && replays; seed++) {
        uint64_t digest = world_run(seed, codec, &tally);
        replays = seed % REPLAY_EVERY != 0 || digest == world_run(seed, codec, &(struct tally){0});
        if (!replays)
            printf("FAILED: seed %" PRIu64 " ran differently the second time\n", seed);
    }
    codec_free(codec);
    if (!replays)
        return 1;
    if (!tally_print(&tally) && seeds >= SEEDS_TO_REACH_EVERY_PATH) {
        printf("FAILED: the runs missed a path\n");
        return 1;
    }
    printf("%" PRIu64 " seeds are clean\n", seeds);
    return 0;
}
