/* Loads and renders templates for tests, and fails the test if memory leaks. */
#pragma once

#include "tests/support/folder.h"
#include "text/template/chat_template.h"

/* 2025-03-07 12:34:56 UTC */
#define RENDERING_NOW 1741350896

struct rendering {
    bool succeeded;
    struct error error;
    size_t size;
    char text[1024];  /* the start of the output */
    char shown[2048]; /* the same, with each run of the caller's bytes between « and » */
};

/* Uses every tag and most built-ins. */
extern const char rendering_tour[];
extern const char rendering_tour_chat[];

/* A folder with this template, and "<s>" for bos_token. */
struct path rendering_folder(const char *source);

/* `chat` is a JSON object of variables, in which ' stands for ". Its `messages` and `tools` become
 * the chat's own; with no `messages` there is one from the user. */
struct rendering rendering_of_folder(const struct path *folder, const char *chat,
                                     const troupe_allocator *allocator);
struct rendering rendering_of(const char *source, const char *chat);

/* `expected` is as in `shown`. */
void rendering_expect(const char *source, const char *chat, const char *expected);
/* Expects TROUPE_TEMPLATE, and `words` in the message. */
void rendering_expect_failure(const char *source, const char *chat, const char *words);
