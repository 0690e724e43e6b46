/* Summarises a file of any length, in bounded memory: each piece of it, and then the summaries.
 *
 *   summarise MODEL_FOLDER FILE
 *
 *   input ──pieces──▶ summarise ──summaries──▶ merge ──▶ output
 *
 * The pieces are batched in the engine, and the file is read only as fast as they finish. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <troupe_pipeline.h>

enum {
    PIECE_BYTES = 2000,
    SUMMARY_TOKENS = 60,
};

struct merger {
    troupe_engine *engine;
    char notes[2 * PIECE_BYTES]; /* summaries that wait to be merged */
    int note_count;
};

static void summary_ask(troupe_stage *stage, troupe_engine *engine, const char *text, uint64_t tag)
{
    char prompt[3 * PIECE_BYTES];
    snprintf(prompt, sizeof prompt, "%s\n\nSummarise the text above in one sentence.", text);
    troupe_message message = {"user", prompt};
    troupe_request request = {.size = sizeof request,
                              .messages = &message,
                              .message_count = 1,
                              .max_tokens = SUMMARY_TOKENS};
    troupe_stage_submit(stage, engine, &request, tag, NULL, 0);
}

static void piece_take(void *engine, troupe_stage *stage, const troupe_item *piece)
{
    if (strlen(piece->data) == piece->data_size)
        summary_ask(stage, engine, piece->data, piece->tag);
    else
        troupe_stage_fail(stage, TROUPE_INVALID, "the file has a NUL, so it is not UTF-8 text");
}

static void summary_pass_on(void *engine, troupe_stage *stage, const troupe_item *note,
                            const troupe_result *result)
{
    (void)engine;
    fprintf(stderr, "piece %" PRIu64 ": %s\n", note->tag, result->text);
    troupe_stage_send(stage, NULL, note->tag, result->text, strlen(result->text));
}

static void notes_merge(struct merger *merger, troupe_stage *stage)
{
    fprintf(stderr, "merging %d summaries\n", merger->note_count);
    summary_ask(stage, merger->engine, merger->notes, 0);
    merger->notes[0] = '\0';
    merger->note_count = 0;
}

/* A merged summary comes back here as the first of the next notes, which keeps the file's order. */
static void note_add(struct merger *merger, troupe_stage *stage, const char *text)
{
    size_t size = strlen(merger->notes);
    snprintf(merger->notes + size, sizeof merger->notes - size, "%s\n", text);
    if (++merger->note_count > 1 && strlen(merger->notes) > PIECE_BYTES)
        notes_merge(merger, stage);
}

static void summary_take(void *merger, troupe_stage *stage, const troupe_item *summary)
{
    note_add(merger, stage, summary->data);
}

static void merged_take(void *merger, troupe_stage *stage, const troupe_item *note,
                        const troupe_result *result)
{
    (void)note;
    note_add(merger, stage, result->text);
}

/* Called again after the merge that it submits. */
static void merge_end(void *state, troupe_stage *stage)
{
    struct merger *merger = state;
    if (merger->note_count > 1)
        notes_merge(merger, stage);
    else if (merger->note_count == 1)
        troupe_stage_send(stage, NULL, 0, merger->notes, strlen(merger->notes));
    else
        troupe_stage_fail(stage, TROUPE_INVALID, "the file is empty");
}

/* A full piece ends at its last space, or failing that before its last character. */
static size_t piece_size(const char *text, size_t size)
{
    if (size < PIECE_BYTES)
        return size;
    for (size_t end = size; end > size / 2; end--) {
        if (text[end - 1] == ' ' || text[end - 1] == '\n')
            return end;
    }
    size_t end = size - 1;
    while (end > size - 4 && (text[end] & 0xC0) == 0x80)
        end--;
    return end;
}

static void file_send(troupe_pipeline *pipeline, FILE *file)
{
    char text[PIECE_BYTES];
    size_t held = 0;
    troupe_status status = TROUPE_OK;
    for (uint64_t tag = 1; status == TROUPE_OK; tag++) {
        held += fread(text + held, 1, sizeof text - held, file);
        if (held == 0)
            return;
        size_t size = piece_size(text, held);
        /* Nothing reaches the output before the drain, so room will come without reading it. */
        do
            status = troupe_pipeline_send(pipeline, NULL, tag, text, size, 1000, NULL);
        while (status == TROUPE_BUSY);
        held -= size;
        memmove(text, text + size, held);
    }
    troupe_pipeline_abort(pipeline);
}

static troupe_status file_summarise(troupe_engine *engine, FILE *file, troupe_error **error)
{
    struct merger merger = {.engine = engine};
    troupe_stage_options stages[] = {
        {.size = sizeof *stages,
         .name = "summarise",
         .state = engine,
         .on_item = piece_take,
         .on_result = summary_pass_on,
         .engines = &engine,
         .engine_count = 1},
        {.size = sizeof *stages,
         .name = "merge",
         .state = &merger,
         .on_item = summary_take,
         .on_result = merged_take,
         .on_end = merge_end,
         .max_requests = 1,
         .engines = &engine,
         .engine_count = 1},
    };
    troupe_pipeline_options options = {.size = sizeof options, .stages = stages, .stage_count = 2};
    troupe_pipeline *pipeline;
    if (troupe_pipeline_open(&options, &pipeline, error) != TROUPE_OK)
        return (*error)->status;
    file_send(pipeline, file);
    (ferror(file) ? troupe_pipeline_abort : troupe_pipeline_drain)(pipeline);
    troupe_item *summary;
    while (troupe_pipeline_next(pipeline, -1, &summary) == TROUPE_OK) {
        fputs(summary->data, stdout);
        troupe_item_release(summary);
    }
    return troupe_pipeline_close(pipeline, error);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: summarise MODEL_FOLDER FILE\n");
        return 2;
    }
    FILE *file = fopen(argv[2], "rb");
    if (!file) {
        perror(argv[2]);
        return 1;
    }
    troupe_options options = {.size = sizeof options, .model = argv[1]};
    troupe_engine *engine;
    troupe_error *error;
    troupe_status status = troupe_open(&options, &engine, &error);
    if (status == TROUPE_OK)
        status = file_summarise(engine, file, &error);
    if (ferror(file))
        fprintf(stderr, "summarise: cannot read %s\n", argv[2]);
    else if (status != TROUPE_OK)
        fprintf(stderr, "summarise: %s\n", error->message);
    troupe_error_release(error);
    troupe_close(engine);
    fclose(file);
    return status != TROUPE_OK;
}
