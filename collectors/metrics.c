#include "collectors/metrics.h"

#include "base/text.h"

Family *snapshot_family(Snapshot *snapshot, const FamilySpec *spec) {
    FOR_EACH (known, snapshot->families)
        if (text_equal((*known)->spec.name, spec->name))
            return *known;
    Family *family = arena_alloc(&snapshot->arena, sizeof *family);
    if (family) {
        family->spec = *spec;
        ARENA_APPEND(&snapshot->arena, snapshot->families, family);
    }
    return family;
}

void snapshot_put(Snapshot *snapshot, const FamilySpec *spec, const Labels *labels, double value) {
    snapshot_add(snapshot, snapshot_family(snapshot, spec), (Sample){{labels}, .value = value});
}

void snapshot_free(Snapshot *snapshot) {
    arena_free(&snapshot->arena);
    *snapshot = (Snapshot){0};
}
