// libFuzzer's entry point, for the target in $FUZZ_TARGET.
#include "fuzz/targets.h"
#include "support/test.h"

static void clean_up(void) {
    test_teardown(NULL);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) { // NOLINT(readability-identifier-naming)
    static const FuzzTarget *target;
    if (!target) {
        for (target = fuzz_targets; !text_equal(target->name, getenv("FUZZ_TARGET"));)
            target++;
        atexit(clean_up);
    }
    CLEANUP(arena_free) Arena arena = {0};
    target->run(arena_text(&arena, data, size), size);
    return 0;
}
