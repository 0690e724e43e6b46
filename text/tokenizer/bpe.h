/* Byte-pair encoding of one word, in time and memory proportional to its length. */
#pragma once

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/merges.h"

struct bpe {
    struct vocabulary vocabulary;
    struct merges merges;
    int32_t character_ids[BYTE_SPELLING_END]; /* a cache of common look-ups; -1 for none */
    int32_t byte_ids[256];                    /* -1 for none; all are -1 without byte_fallback */
    int32_t unknown_id;                       /* -1 for none */
    bool names_unknown; /* it has an unk_token; otherwise unknown characters are dropped */
    bool fuse_unknown;
    bool ignore_merges;
};

/* One text's output, and the scratch that its words share. */
struct bpe_run {
    const struct bpe *bpe;
    bool forbids_control; /* never produce a control token, even if a merge rule would */
    struct buffer *tokens;
    struct buffer characters; /* the ids that wait to be merged */
    struct buffer symbols;
    struct buffer queue;
    uint8_t last_byte; /* the last byte of the last symbol's spelling */
};

/* Reads "model", leaving room in the vocabulary for `spare` added tokens. */
bool bpe_load(struct bpe *bpe, const json_t *model, size_t spare, struct arena *arena,
              struct error *error);
bool bpe_encode(struct bpe_run *run, struct piece word, struct error *error);
