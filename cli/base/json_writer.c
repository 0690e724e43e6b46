/* Stores a plan as a list of parts. Each part is literal text, followed by a string's characters or
 * a list's elements. */
#include "cli/base/json_writer.h"

#include <float.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    SLICE_BYTES = 4096, /* the bytes of a string that are escaped in one call */
};

struct part {
    size_t literal_end;
    json_element_fn *write; /* NULL for characters */
    void *source;
    size_t count;
};

void json_append_value(struct buffer *text, json_t *value)
{
    int status = json_dump_callback(value, json_dump_append, text, JSON_COMPACT | JSON_ENCODE_ANY);
    alloc_check(status == 0 ? value : NULL);
    json_decref(value);
}

void json_append_float(struct buffer *text, float number)
{
    char digits[32];
    int size = snprintf(digits, sizeof digits, "%.*g", FLT_DECIMAL_DIG, (double)number);
    buffer_append(text, digits, (size_t)size);
    if (!strpbrk(digits, ".e"))
        buffer_append_text(text, ".0");
}

void json_plan_literal(struct json_writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(&writer->literals, format, arguments);
    va_end(arguments);
}

void json_plan_value(struct json_writer *writer, json_t *value)
{
    json_append_value(&writer->literals, alloc_check(value));
}

static void part_add(struct json_writer *writer, json_element_fn *write, void *source, size_t count)
{
    struct part part = {writer->literals.size, write, source, count};
    buffer_append(&writer->parts, &part, sizeof part);
}

void json_plan_characters(struct json_writer *writer, const char *text, size_t size)
{
    part_add(writer, NULL, (void *)text, size);
}

void json_plan_string(struct json_writer *writer, const char *text, size_t size)
{
    buffer_append_text(&writer->literals, "\"");
    json_plan_characters(writer, text, size);
    buffer_append_text(&writer->literals, "\"");
}

void json_plan_list(struct json_writer *writer, json_element_fn *write, void *list, size_t count)
{
    buffer_append_text(&writer->literals, "[");
    part_add(writer, write, list, count);
    buffer_append_text(&writer->literals, "]");
}

static void token_write(struct buffer *text, void *tokens, size_t index)
{
    buffer_format(text, "%d", ((const int32_t *)tokens)[index]);
}

void json_plan_tokens(struct json_writer *writer, const int32_t *tokens, size_t count)
{
    json_plan_list(writer, token_write, (void *)tokens, count);
}

/* Escapes and appends up to SLICE_BYTES of whole characters. Returns how many bytes it consumed. */
static size_t slice_append(struct buffer *text, const char *bytes, size_t size)
{
    size_t end = MIN(size, SLICE_BYTES);
    while (end < size && end > SLICE_BYTES - 3 && (bytes[end] & 0xc0) == 0x80)
        end--;
    size_t opening_quote = text->size;
    json_append_value(text, json_string_lossy(bytes, end));
    buffer_remove(text, text->size - 1, 1);
    buffer_remove(text, opening_quote, 1);
    return end;
}

static void literals_write(struct json_writer *writer, struct buffer *text, size_t end)
{
    if (end > writer->literals_done)
        buffer_append(text, writer->literals.bytes + writer->literals_done,
                      end - writer->literals_done);
    writer->literals_done = end;
}

static void part_advance(struct json_writer *writer, const struct part *part, struct buffer *text)
{
    if (!part->write) {
        writer->progress += slice_append(text, (const char *)part->source + writer->progress,
                                         part->count - writer->progress);
        return;
    }
    if (writer->progress > 0)
        buffer_append_text(text, ",");
    part->write(text, part->source, writer->progress++);
}

bool json_writer_run(struct json_writer *writer, struct buffer *text, size_t size)
{
    const struct part *parts = (const struct part *)writer->parts.bytes;
    for (; writer->parts_done < writer->parts.size / sizeof *parts; writer->parts_done++) {
        const struct part *part = &parts[writer->parts_done];
        literals_write(writer, text, part->literal_end);
        while (writer->progress < part->count) {
            if (text->size >= size)
                return false;
            part_advance(writer, part, text);
        }
        writer->progress = 0;
    }
    literals_write(writer, text, writer->literals.size);
    json_writer_free(writer);
    return true;
}

void json_writer_free(struct json_writer *writer)
{
    buffer_free(&writer->literals);
    buffer_free(&writer->parts);
    *writer = (struct json_writer){0};
}
