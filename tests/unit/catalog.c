// Event names resolve to the right numbers in long lists.
#include "collectors/core/registry.h"
#include "collectors/linux/events/plan.h"
#include "support/machine.h"

enum { COUNT = 300 };

static void free_catalog(void *catalog) {
    catalog_free(catalog);
}

static const Catalog *load_catalog(void) {
    static HostPaths paths;
    static Catalog catalog;
    paths = (HostPaths){.procfs = "/proc",
                        .sysfs = TEXT("%s/sys", scratch_directory()),
                        .tracefs = TEXT("%s/tracing", scratch_directory())};
    REQUIRE(catalog_load(&catalog, &paths, &(Error){""}) == 0);
    test_defer(free_catalog, &catalog);
    return &catalog;
}

TEST(a_long_list_resolves_in_any_letter_case_and_each_event_once) {
    machine_set("box/type", "20");
    machine_set("box/format/event", "config:0-15");
    CLEANUP(buffer_free) Buffer yaml = {0};
    buffer_add_text(&yaml, "presets: []\nevents:\n");
    for (int i = 0; i < COUNT; i++) {
        scratch_file(TEXT("tracing/events/disk/op%d/id", i), TEXT("%d", 2 * i));
        machine_set(TEXT("box/events/%s%d", i % 2 ? "Hit" : "hit", i), TEXT("event=%d", 2 * i + 1));
        buffer_printf(&yaml, "- disk:op%d\n- DISK:Op%d\n- hit%d\n- HIT%d\n", i, i, i, i);
    }
    CLEANUP(config_free) Config config = {0};
    Error error;
    REQUIRE(config_parse(&config, registry_sections(), "f", buffer_string(&yaml), yaml.length,
                         &error) == 0);
    PlanRequest request = {load_catalog(), config.selection, .reserved = (const char *[]){NULL}};
    Plan plan;
    if (plan_build(&test_arena, &request, &plan, &error) < 0)
        FAIL_TEST("%s", error.message);
    assert_int_equal(plan.count, 2 * COUNT);
    for (size_t i = 0; i < plan.count; i++)
        assert_int_equal(plan.items[i].events.items[0].encodings.items[0].spec.attr.config, i);
}

int main(void) {
    return RUN_CASES(CASE(a_long_list_resolves_in_any_letter_case_and_each_event_once));
}
