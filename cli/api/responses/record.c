/* Builds a record's texts, and counts its references. */
#include "cli/api/responses/record.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum {
    BUFFER_COUNT = 6,
    ALLOCATION_OVERHEAD_BYTES = 32,
};

#define BUFFERS(record)                                                                     \
    {                                                                                       \
        &(record)->input, &(record)->output, &(record)->item_ends, &(record)->own_preamble, \
            &(record)->settings, &(record)->outcome                                         \
    }

struct record *record_create(struct failure *failure)
{
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) != 0) {
        failure_format_errno(failure, errno, "cannot make an id for the response");
        return NULL;
    }
    struct record *record = alloc_zeroed(1, sizeof *record);
    snprintf(record->id, sizeof record->id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return record_retain(record);
}

struct record *record_retain(struct record *record)
{
    atomic_fetch_add(&record->references, 1);
    return record;
}

void record_release(struct record *record)
{
    while (record && atomic_fetch_sub(&record->references, 1) == 1) {
        struct buffer *buffers[BUFFER_COUNT] = BUFFERS(record);
        for (size_t i = 0; i < BUFFER_COUNT; i++)
            buffer_free(buffers[i]);
        struct record *previous = record->previous;
        free(record);
        record = previous;
    }
}

void record_set_members(struct buffer *text, json_t *members)
{
    buffer_free(text);
    json_append_value(text, alloc_check(members));
    text->bytes[text->size - 1] = ',';
    buffer_remove(text, 0, 1);
}

void record_set_preamble(struct record *record, json_t *members)
{
    record_set_members(&record->own_preamble, members);
    record->preamble = &record->own_preamble;
    if (record->previous &&
        strcmp(record->previous->preamble->bytes, record->preamble->bytes) == 0) {
        record->preamble = record->previous->preamble;
        buffer_free(&record->own_preamble);
    }
}

void record_add_item(struct record *record, json_t *item)
{
    if (record->output.size)
        buffer_append_text(&record->output, ",");
    json_append_value(&record->output, item);
    buffer_append(&record->item_ends, &record->output.size, sizeof record->output.size);
}

void record_trim(struct record *record)
{
    struct buffer *buffers[BUFFER_COUNT] = BUFFERS(record);
    for (size_t i = 0; i < BUFFER_COUNT; i++) {
        buffers[i]->capacity = buffers[i]->bytes ? buffers[i]->size + 1 : 0;
        if (buffers[i]->bytes)
            buffers[i]->bytes = alloc_check(realloc(buffers[i]->bytes, buffers[i]->capacity));
    }
}

size_t record_item_count(const struct record *record)
{
    return record->item_ends.size / sizeof(size_t);
}

const char *record_item(const struct record *record, size_t index, size_t *size)
{
    const size_t *ends = (const size_t *)record->item_ends.bytes;
    size_t start = index ? ends[index - 1] + 1 : 0;
    *size = ends[index] - start;
    return record->output.bytes + start;
}

size_t record_bytes(const struct record *record)
{
    const struct buffer *buffers[BUFFER_COUNT] = BUFFERS(record);
    size_t bytes = sizeof *record;
    for (size_t i = 0; i < BUFFER_COUNT; i++)
        bytes += buffers[i]->capacity + ALLOCATION_OVERHEAD_BYTES;
    return bytes;
}

void record_write(struct buffer *text, const struct record *record)
{
    buffer_format(text, "{\"id\":\"" RESPONSE_PREFIX "%s\",\"object\":\"response\",", record->id);
    buffer_append(text, record->outcome.bytes, record->outcome.size);
    buffer_append(text, record->settings.bytes, record->settings.size);
    buffer_append(text, record->preamble->bytes, record->preamble->size);
    buffer_append_text(text, "\"output\":[");
    buffer_append(text, record->output.bytes, record->output.size);
    buffer_append_text(text, "]}");
}
