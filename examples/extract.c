/* Turns a sentence into JSON that is certain to fit a schema.
 *
 *   extract MODEL_FOLDER "Maria is 34 years old and lives in Lisbon."
 *
 * Tokens that would break the schema are never drawn. The schema bounds every value, so the answer
 * also ends. It guarantees the form, and the facts are only as good as the model. */
#include <stdio.h>
#include <troupe.h>

static const char schema[] = "{\"type\": \"object\", \"properties\": {"
                             "  \"name\": {\"type\": \"string\", \"maxLength\": 40},"
                             "  \"age\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 130},"
                             "  \"city\": {\"type\": \"string\", \"maxLength\": 40}"
                             "}, \"required\": [\"name\", \"age\", \"city\"]}";

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: extract MODEL_FOLDER TEXT\n");
        return 2;
    }
    /* The model is not shown the schema, so the prompt says what is wanted. */
    const troupe_message messages[] = {
        {"system", "Give the person's name, age and city as JSON."},
        {"user", argv[2]},
    };
    troupe_options options = {.size = sizeof options, .model = argv[1]};
    troupe_request request = {
        .size = sizeof request, .messages = messages, .message_count = 2, .json_schema = schema};

    troupe_engine *engine = NULL;
    troupe_result *result = NULL;
    troupe_error *error = NULL;
    if (troupe_open(&options, &engine, &error) == TROUPE_OK)
        troupe_generate(engine, &request, &result, &error);
    bool is_whole = result && result->choices[0]->finish_reason == TROUPE_FINISH_STOP;
    if (is_whole)
        puts(result->text);
    else
        fprintf(stderr, "extract: %s\n", error ? error->message : "the context ran out");

    troupe_result_release(result);
    troupe_error_release(error);
    troupe_close(engine);
    return !is_whole;
}
