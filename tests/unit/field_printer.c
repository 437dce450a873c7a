// Print formats of the kinds that the kernel's tracepoints have, on a made-up tracepoint.
#include "collectors/linux/events/field_printer.h"
#include "support/test.h"

// In the record, `a` is 16 and `ab` is 2. `buf` has the two bytes 0xab and 0xcd, and `len` claims
// far more.
static const char *printed_field(const char *name, const char *format) {
    scratch_file("format",
                 TEXT("name: t\nID: 1\nformat:\n"
                      "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
                      "\tfield:int a;\toffset:4;\tsize:4;\tsigned:1;\n"
                      "\tfield:int ab;\toffset:8;\tsize:4;\tsigned:1;\n"
                      "\tfield:u32 len;\toffset:12;\tsize:4;\tsigned:0;\n"
                      "\tfield:__data_loc u8[] buf;\toffset:16;\tsize:4;\tsigned:0;\n\n"
                      "print fmt: %s\n",
                      format));
    const uint32_t record[] = {1, 16, 2, 1000000000, 2 << 16 | 20, 0xcdab};
    Event event = {.text = "test:t", .tracepoint = scratch_directory()};
    TraceField field;
    Error error;
    CLEANUP(field_printer_close) FieldPrinter *printer = NULL;
    REQUIRE(field_find(&event, name, &field, &error) == 0);
    if (field_printer_open(&event, name, field, &printer, &error) < 0)
        return TEXT("%s", error.message);
    return TEXT("%s", field_print(printer, (const uint8_t *)record, sizeof record));
}

static const char *printed(const char *format) {
    return printed_field("a", format);
}

TEST(a_number_keeps_its_prefix_and_loses_its_padding) {
    assert_string_equal(printed("\"a=0x%04x\", REC->a"), "0x0010");
    assert_string_equal(printed("\"a=%5d\", REC->a"), "16");
    assert_string_equal(printed("\"%-8s|\", REC->a ? \"on\" : \"off\""), "on");
    assert_string_equal(printed("\"%d,%d %d\", REC->a >> 3, REC->a & 7, REC->ab"), "2,0");
}

TEST(a_field_is_printed_where_it_stands_for_itself) {
    assert_string_equal(printed("\"%d %d\", REC->a ? REC->ab : 0, REC->a"), "16");
    assert_string_equal(printed("\"%s %d\", REC->a > REC->ab ? \"more\" : \"less\", REC->a"), "16");
    assert_string_equal(printed("\"%d %s\", REC->a, __print_symbolic(REC->a, {16, \"X\"})"), "X");
}

TEST(what_cant_be_printed_is_a_number_or_refused) {
    assert_string_equal(printed("\"%d\", REC->ab"), "16");
    assert_string_equal(printed("\"[%c] %d\", REC->a ? 'F' : ' ', REC->ab"), "16");
    assert_contains(printed("\"%u\", kernel_function(REC->a)"), "use field_a");
}

// As in ras:non_standard_event.
TEST(a_dump_and_its_length_are_printed_apart) {
    const char *dump = "__print_hex(__get_dynamic_array(buf), REC->len)";
    const char *both = TEXT("\"len:%%d; raw:%%s\", REC->len, %s", dump);
    assert_string_equal(printed_field("len", both), "1000000000");
    assert_string_equal(printed_field("len", TEXT("\"%%s\", %s", dump)), "1000000000");
    assert_string_equal(printed_field("buf", both), "abcd");
}

int main(void) {
    return RUN_CASES(CASE(a_number_keeps_its_prefix_and_loses_its_padding),
                     CASE(a_field_is_printed_where_it_stands_for_itself),
                     CASE(what_cant_be_printed_is_a_number_or_refused),
                     CASE(a_dump_and_its_length_are_printed_apart));
}
