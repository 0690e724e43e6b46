/* What the model tests share: a scratch folder, ways to damage it, and checks on opening it. */
#pragma once

#include <criterion/criterion.h>

#include "model/model.h"
#include "tests/support/tiny_model.h"

#define FAMILY(architecture, model_type) \
    "'architectures': ['" architecture "'], 'model_type': '" model_type "'"

/* The running test's folder and its model, if open. Criterion gives each test its own process. */
extern struct path folder;
extern struct model *model;
extern const char *overrides; /* what the model is opened with; NULL at first */

/* A suite's `.fini`. */
void fixture_reset(void);
/* Replaces the folder. */
void fixture_create(struct tiny_model shape);
/* Replaces it with a tiny model whose config is patched with each of these in turn. */
void fixture_create_family(const char *family, const char *changes);

struct path fixture_path(const char *name);
void fixture_delete(const char *name);
/* Merges `changes` into a JSON file, which need not exist. `changes` is an object's members, with '
 * for ". */
void fixture_patch(const char *name, const char *changes);
/* Removes a member from config.json. */
void fixture_unset(const char *setting);

const struct model_config *expect_opened(bool random_weights);
/* `words` is an fnmatch pattern that some part of the message must match. */
void expect_refused(bool random_weights, troupe_status status, const char *words);
