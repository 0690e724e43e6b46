/* Normalizes one cluster at a time: a base character and the marks that follow it. utf8proc
 * decomposes and composes, but its ordering of marks is quadratic, so that is done here. */
#include "text/tokenizer/nfc.h"

#include <utf8proc.h>

#include "runtime/integer.h"

enum {
    FIRST_MARK = 0x300, /* every earlier code point is in normal form */
    DECOMPOSITION_MAX = 4,
};

static const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

/* The `tokenizers` library normalizes by Unicode 9, so models have seen later marks and composites
 * unnormalized. */
static bool is_after_unicode_9(int32_t code)
{
    static const int32_t ranges[][2] = {
        {0x007FD, 0x007FD}, {0x00898, 0x0089F}, {0x008CA, 0x008D3}, {0x009FE, 0x009FE},
        {0x00C3C, 0x00C3C}, {0x00D3B, 0x00D3C}, {0x00EBA, 0x00EBA}, {0x01715, 0x01715},
        {0x01ABF, 0x01ACE}, {0x01DF6, 0x01DFA}, {0x0A82C, 0x0A82C}, {0x10D24, 0x10D27},
        {0x10EAB, 0x10EAC}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
        {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
        {0x11930, 0x11930}, {0x11938, 0x11938}, {0x1193D, 0x1193E}, {0x11943, 0x11943},
        {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99},
        {0x11D42, 0x11D42}, {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
        {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
        {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && code >= ranges[i][0]; i++) {
        if (code <= ranges[i][1])
            return true;
    }
    return false;
}

/* Whether it may be reordered or composed with the character before it: a mark, or a Hangul vowel
 * or final consonant. */
static bool is_attached(int32_t code)
{
    if (code < FIRST_MARK)
        return false;
    if ((code >= 0x1161 && code <= 0x1175) || (code >= 0x11A8 && code <= 0x11C2))
        return true;
    utf8proc_category_t category = utf8proc_category(code);
    return (category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC) &&
           !is_after_unicode_9(code);
}

static int class_of(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A stable merge sort by combining class, with as much `spare` room as there are marks. */
static void marks_sort(int32_t *marks, size_t count, int32_t *spare)
{
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start + width < count; start += 2 * width) {
            memcpy(spare, marks + start, width * sizeof *marks);
            size_t right = start + width;
            size_t end = MIN(right + width, count);
            for (size_t left = 0, to = start; left < width; to++) {
                bool takes_right = right < end && class_of(marks[right]) < class_of(spare[left]);
                marks[to] = takes_right ? marks[right++] : spare[left++];
            }
        }
    }
}

static size_t cluster_decompose(struct piece cluster, int32_t *codes)
{
    size_t count = 0;
    for (size_t at = 0; at < cluster.size; at += character_size(cluster.bytes[at])) {
        count += (size_t)utf8proc_decompose_char(character_at(cluster.bytes + at), codes + count,
                                                 DECOMPOSITION_MAX, options, NULL);
    }
    return count;
}

static void cluster_append(struct piece cluster, struct buffer *scratch, struct marked_text *out)
{
    size_t room = DECOMPOSITION_MAX * cluster.size;
    buffer_truncate(scratch, 0);
    int32_t *codes = buffer_extend(scratch, 2 * room * sizeof *codes);
    if (!codes)
        return;
    size_t count = cluster_decompose(cluster, codes);
    for (size_t start = 0, end = 0; end <= count; end++) {
        if (end == count || class_of(codes[end]) == 0) {
            marks_sort(codes + start, end - start, codes + room);
            start = end + 1;
        }
    }
    size_t size = (size_t)utf8proc_reencode(codes, (utf8proc_ssize_t)count, options);

    /* Unchanged bytes keep their from_caller marks, so a caller's accent cannot spoil a template's
     * token. */
    const char *normal = (const char *)codes;
    size_t same = 0;
    while (same < MIN(size, cluster.size) && normal[same] == cluster.bytes[same])
        same++;
    piece_append(piece_slice(cluster, 0, same), out);
    piece_substitute(cluster, normal + same, size - same, out);
}

/* Whether a character with no marks after it is already normalized. */
static bool is_normal_alone(int32_t code)
{
    int32_t first[DECOMPOSITION_MAX];
    bool is_hangul_syllable = code >= 0xAC00 && code <= 0xD7A3;
    return code < FIRST_MARK || is_hangul_syllable ||
           (utf8proc_decompose_char(code, first, DECOMPOSITION_MAX, options, NULL) == 1 &&
            first[0] == code);
}

void nfc_append(struct piece text, struct marked_text *out)
{
    struct buffer scratch = {.allocator = out->text.allocator};
    size_t copied = 0;
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        int32_t base = character_at(text.bytes + start);
        size_t base_end = start + character_size(text.bytes[start]);
        end = base_end;
        while (end < text.size && is_attached(character_at(text.bytes + end)))
            end += character_size(text.bytes[end]);
        if (end == base_end && is_normal_alone(base))
            continue;
        if (is_after_unicode_9(base))
            start = base_end;
        piece_append(piece_slice(text, copied, start), out);
        cluster_append(piece_slice(text, start, end), &scratch, out);
        copied = end;
    }
    piece_append(piece_slice(text, copied, text.size), out);
    out->text.failed |= scratch.failed;
    buffer_free(&scratch);
}
