/* Reads the template for a single text. A ByteLevel processor changes only offsets, which Troupe
 * does not report. */
#include "text/tokenizer/post_processor.h"

#include "text/tokenizer/fields.h"

struct loader {
    struct post_processor *processor;
    const struct vocabulary *vocabulary;
    bool has_text; /* the template's $A has been read */
};

static bool special_append(const struct loader *loader, const json_t *component, const json_t *item,
                           struct error *error)
{
    struct piece name;
    const json_t *ids;
    if (!field_string(field_get(item, "SpecialToken"), "id", &name, error))
        return false;
    if (!field_array(field_get(field_get(component, "special_tokens"), name.bytes), "ids", &ids,
                     error))
        return error_wrap(error, "special token \"%.60s\"", name.bytes);
    struct buffer *side = loader->has_text ? &loader->processor->after : &loader->processor->before;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int32_t id = field_id(json_array_get(ids, i));
        if ((uint32_t)id >= loader->vocabulary->count || !loader->vocabulary->tokens[id].spelling)
            return error_set(error, TROUPE_CORRUPT, "the id of \"%.60s\" is not in the vocabulary",
                             name.bytes);
        if (!buffer_append(side, &id, sizeof id))
            return error_no_memory(error);
    }
    return true;
}

static bool component_visit(void *context, const json_t *component, struct error *error)
{
    struct loader *loader = context;
    if (field_equals(component, "type", "ByteLevel"))
        return true;
    if (loader->has_text || !field_equals(component, "type", "TemplateProcessing"))
        return field_refuse(component, "type", "ByteLevel and one TemplateProcessing", error);

    const json_t *items;
    if (!field_array(component, "single", &items, error))
        return false;
    size_t text_count = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (field_equals(field_get(item, "Sequence"), "id", "A")) {
            loader->has_text = true;
            text_count++;
        } else if (!special_append(loader, component, item, error)) {
            return error_wrap(error, "single[%zu]", i);
        }
    }
    return text_count == 1 ||
           error_set(error, TROUPE_UNSUPPORTED, "\"single\" must hold the text exactly once");
}

bool post_processor_load(struct post_processor *processor, const json_t *components,
                         const struct vocabulary *vocabulary, const troupe_allocator *allocator,
                         struct error *error)
{
    *processor = (struct post_processor){{.allocator = allocator}, {.allocator = allocator}};
    struct loader loader = {.processor = processor, .vocabulary = vocabulary};
    return components_visit(components, "processors", component_visit, &loader, error);
}

void post_processor_free(struct post_processor *processor)
{
    buffer_free(&processor->before);
    buffer_free(&processor->after);
}
