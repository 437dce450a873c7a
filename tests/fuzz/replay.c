// Replays the corpus. Inputs named bad-* must be refused, and all others understood.
#include "base/file.h"
#include "fuzz/targets.h"
#include "support/process.h"

TEST(the_corpus_gets_its_known_verdicts) {
    for (const FuzzTarget *target = fuzz_targets; target->name; target++) {
        const char *directory = source_file(TEXT("tests/fuzz/corpus/%s", target->name));
        NameList names = {0};
        directory_list(&test_arena, directory, &names);
        assert_between(names.count, 2, INFINITY);
        FOR_EACH (name, names) {
            CLEANUP(buffer_free) Buffer input = {0};
            REQUIRE(file_read(TEXT("%s/%s", directory, *name), 1 << 20, &input) == 0);
            if (target->run(buffer_string(&input), input.length) == !!text_after(*name, "bad-"))
                FAIL_TEST("%s/%s got the wrong verdict", target->name, *name);
        }
    }
}

int main(void) {
    return RUN_CASES(CASE(the_corpus_gets_its_known_verdicts));
}
