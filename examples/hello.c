/* Asks a model one question.
 *
 *   hello "$(troupe pull HuggingFaceTB/SmolLM2-135M-Instruct)" */
#include <stdio.h>
#include <troupe.h>

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: hello MODEL_FOLDER\n");
        return 2;
    }
    troupe_options options = {.size = sizeof options, .model = argv[1]};
    troupe_message question = {"user", "What is the capital of France?"};
    troupe_request request = {
        .size = sizeof request, .messages = &question, .message_count = 1, .max_tokens = 64};

    troupe_engine *engine = NULL;
    troupe_result *result = NULL;
    troupe_error *error = NULL;
    troupe_status status = troupe_open(&options, &engine, &error);
    if (status == TROUPE_OK)
        status = troupe_generate(engine, &request, &result, &error);
    if (status == TROUPE_OK)
        puts(result->text);
    else
        fprintf(stderr, "hello: %s\n", error->message);

    troupe_result_release(result);
    troupe_error_release(error);
    troupe_close(engine);
    return status != TROUPE_OK;
}
