/* Whatever is done to a model's files, a load gives the original bytes or names the changed
 * file. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/checkpoint/snapshot.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"

TestSuite(changes, .timeout = 60, .fini = fixture_reset);

#define WEIGHTS "model.safetensors"

static const struct tiny_model smallest = {.layers = 1,
                                           .hidden = 2,
                                           .heads = 1,
                                           .kv_heads = 1,
                                           .head_size = 2,
                                           .mlp = 2,
                                           .vocabulary = 2,
                                           .biases = true};

static struct error error;
static struct tensor last_tensor;

static bool weight_note(struct device *device, weight_id id, const struct weight_source *source,
                        struct error *unused)
{
    (void)device, (void)id, (void)unused;
    last_tensor = source->parts[0];
    return true;
}

static bool load(struct model *opened, struct progress progress)
{
    static const struct device_ops ops = {.weight_load = weight_note};
    struct device device = {&ops, .info = {.maps_weights = true}};
    return model_load(opened, &device, progress, &error);
}

static uint64_t weights_size(void)
{
    struct path path = fixture_path(WEIGHTS);
    return file_stamp_at(path.text).size;
}

/* Flips a bit in place, and restores the modification time. Some kernels stamp files by a coarse
 * clock, so the restoring is repeated until the change time has moved. */
static void byte_flip(const char *name, uint64_t offset)
{
    struct path path = fixture_path(name);
    uint64_t changed_ns = file_stamp_at(path.text).changed_ns;
    int fd = open(path.text, O_RDWR);
    struct stat before;
    char byte;
    cr_assert(fstat(fd, &before) == 0 && pread(fd, &byte, 1, (off_t)offset) == 1);
    byte ^= 1;
    cr_assert_eq(pwrite(fd, &byte, 1, (off_t)offset), 1);
    do {
        cr_assert_eq(futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    } while (file_stamp_at(path.text).changed_ns == changed_ns);
    close(fd);
}

static void weights_truncate(void)
{
    struct path path = fixture_path(WEIGHTS);
    cr_assert_eq(truncate(path.text, 0), 0);
}

static void expect_change_named(const char *name)
{
    char words[64];
    snprintf(words, sizeof words, "/%s changed after it was opened", name);
    cr_assert(error.status == TROUPE_CORRUPT && strstr(error.message, words), "%s", error.message);
}

Test(changes, loaded_weights_outlive_their_file)
{
    fixture_create(smallest);
    expect_opened(false);
    cr_assert(load(model, (struct progress){0}));
    char before[sizeof(float[2][2])];
    memcpy(before, last_tensor.data, sizeof before);
    for (uint64_t offset = 0; offset < weights_size(); offset += 4)
        byte_flip(WEIGHTS, offset);
    cr_assert_arr_eq(last_tensor.data, before, sizeof before);
    weights_truncate();
    cr_assert_arr_eq(last_tensor.data, before, sizeof before);
}

struct file_changer {
    unsigned reports_left;
    bool truncates;
};

static bool file_change(void *context, const char *phase, uint64_t done, uint64_t total)
{
    (void)phase, (void)done, (void)total;
    struct file_changer *changer = context;
    if (changer->reports_left-- != 0)
        return true;
    if (changer->truncates)
        weights_truncate();
    else
        byte_flip(WEIGHTS, weights_size() - 1);
    return true;
}

Test(changes, a_change_before_any_weight_fails_the_load)
{
    const unsigned weights = 9;
    for (unsigned i = 0; i < 2 * weights; i++) {
        fixture_create(smallest);
        expect_opened(false);
        cr_assert_not(
            load(model, (struct progress){file_change, &(struct file_changer){i / 2, i % 2}}));
        expect_change_named(WEIGHTS);
    }
}

Test(changes, a_folder_that_changes_while_it_is_opened_is_found_out)
{
    const char *const names[] = {"config.json",         "generation_config.json", "tokenizer.json",
                                 "chat_template.jinja", "adapter_config.json",    WEIGHTS};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        fixture_create(smallest);
        expect_opened(false);
        folder_write_text(&folder, "notes.json", "{}");
        cr_assert(model_check_folder(model, &error));
        struct path from = fixture_path("notes.json");
        struct path to = fixture_path(names[i]);
        cr_assert_eq(rename(from.text, to.text), 0);
        cr_assert_not(model_check_folder(model, &error));
        expect_change_named(names[i]);
    }
}

Test(changes, a_digest_covers_every_byte_of_every_tensor)
{
    fixture_create(smallest);
    expect_opened(false);
    cr_assert(load(model, (struct progress){0}));
    uint64_t digest = model_digest(model);
    model_expect_digest(model, digest);
    uint64_t tensor_bytes = model_size(model, &(struct device_info){.maps_weights = true}).bytes;
    for (uint64_t offset = weights_size() - tensor_bytes; offset < weights_size(); offset++) {
        byte_flip(WEIGHTS, offset);
        cr_assert_not(load(model, (struct progress){0}), "byte %lu", (unsigned long)offset);
        expect_change_named(WEIGHTS);
        byte_flip(WEIGHTS, offset);
    }
    cr_assert(load(model, (struct progress){0}) && model_digest(model) == digest);
}

Test(changes, a_shards_digest_is_that_of_its_load)
{
    fixture_create((struct tiny_model){.biases = true, .shards = 2});
    uint64_t digests[3];
    for (uint32_t rank = 0; rank < COUNT_OF(digests); rank++) {
        expect_opened(false);
        cr_assert(model_digest_shard(model, rank, 3, (struct progress){0}, &digests[rank], &error));
        cr_assert(model_shard(model, rank, 3, &error) && load(model, (struct progress){0}));
        cr_assert_eq(model_digest(model), digests[rank]);
    }
    cr_assert(digests[0] != digests[1] && digests[1] != digests[2]);
}

Test(changes, an_inherited_model_needs_no_folder)
{
    fixture_create((struct tiny_model){.shards = 3});
    fixture_patch("generation_config.json", "'do_sample': true, 'temperature': 0.3");
    expect_opened(false);
    struct snapshot_export exported;
    cr_assert(load(model, (struct progress){0}) && model_export(model, &exported, &error));
    cr_assert_eq(exported.fd_count, 3);
    folder_write_text(&folder, "config.json", "overwritten");
    byte_flip("model-00002-of-00003.safetensors", 0);
    folder_remove(&folder);
    folder.text[0] = '\0';

    struct model *child =
        model_inherit("gone", false, exported.bytes, exported.size, &allocator_system, &error);
    cr_assert_not_null(child, "%s", error.message);
    cr_assert_eq(model_config(child)->temperature, 0.3F);
    model_expect_digest(child, model_digest(model));
    cr_assert(load(child, (struct progress){0}), "%s", error.message);
    model_close(child);
}

Test(changes, a_huge_text_file_is_refused_unread)
{
    fixture_create(smallest);
    struct path path = fixture_path("config.json");
    cr_assert_eq(truncate(path.text, (off_t)2 << 30), 0);
    expect_refused(false, TROUPE_CORRUPT, "config.json has 2.0 GiB, where 1.0 GiB is the most");
}
