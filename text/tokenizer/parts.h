/* A tokenizer's parts, in the order that text meets them. */
#pragma once

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/post_processor.h"

struct tokenizer {
    struct added_tokens added;
    struct transforms normalizer;
    struct transforms pre_tokenizer;
    struct bpe bpe;
    struct post_processor post_processor;
    bool strips_first_space;
    int32_t end_token;

    struct arena arena; /* holds the tokenizer too */
};
