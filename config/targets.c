// The process collector's `targets` list.
#include "base/text.h"
#include "config/schema.h"

enum { MAX_TARGETS = 256, MAX_PID = 1 << 22 };

static const Field target_fields[] = {
    FIELD("name", type_word, ProcessTarget, name),
    FIELD("pid", type_count, ProcessTarget, pid, .max = MAX_PID),
    FIELD("pid_file", type_word, ProcessTarget, pid_file),
    FIELD("comm", type_word, ProcessTarget, comm),
    FIELD("cmdline", type_regex, ProcessTarget, cmdline),
    {0},
};

static int add_target(YamlReader *reader, UNUSED const Field *field, const yaml_node_t *node,
                      void *value) {
    TargetList *targets = value;
    ProcessTarget target = {0};
    TRY(reader_mapping(reader, target_fields, node, &target));
    int selectors = (target.pid > 0) + (target.pid_file.text != NULL) + (target.comm.text != NULL) +
                    (target.cmdline.text != NULL);
    if (!target.name.text || selectors != 1)
        return READER_FAIL(reader, node,
                           "a target needs a 'name' and just one of 'pid', 'pid_file', 'comm' and "
                           "'cmdline'");
    FOR_EACH (other, *targets)
        if (text_equal(other->name.text, target.name.text))
            return READER_FAIL(reader, node, "the target '%s' is also at %s; rename one",
                               target.name.text, other->name.origin);
    if (targets->count == MAX_TARGETS)
        return READER_FAIL(reader, node, "more than %d targets", MAX_TARGETS);
    ARENA_APPEND(reader->arena, *targets, target);
    return 0;
}

static void print_targets(Printer *printer, const Field *field, const void *value) {
    printer_begin_list(printer, field->key, false);
    FOR_EACH (target, *(const TargetList *)value)
        printer_mapping(printer, target_fields, target);
    printer_end_list(printer);
}

const FieldType type_targets = {
    .read = add_target, .is_list = true, .print = print_targets, .is_heading = true};
