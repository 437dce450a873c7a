#include "collectors/scheduler/culprits.h"

#include "base/text.h"
#include "collectors/core/workloads/naming.h"

static bool lies_within(const char *path, const char *ancestor) {
    const char *rest = text_after(path, ancestor);
    if (text_equal(ancestor, "/"))
        return !text_after(path, "/../");
    return rest && (rest[0] == '\0' || rest[0] == '/');
}

Culprit culprit_find(const Workload *victim, uint64_t holder, const Workload *counted,
                     Buffer *text) {
    const Workloads *workloads = victim->workloads;
    Cgroup *cgroup = counted ? NULL : index_find(&workloads->index, holder);
    const Workload *workload = cgroup ? workloads_owner(workloads, cgroup) : counted;
    if (workload && lies_within(workload->path, victim->path))
        return (Culprit){.is_self = true};
    if (workload)
        return (Culprit){.name = workload->subject.labels
                                     ? naming_short_name(workload->subject.labels, text)
                                     : NULL};
    // What a sidecar hasn't selected lies outside its pod.
    if (!cgroup || workloads->tree.pod.view != POD_UNUSED)
        return (Culprit){0};
    // One that is left out by its name.
    if (cgroup->workload && cgroup->workload->subject.labels)
        return (Culprit){.name = naming_short_name(cgroup->workload->subject.labels, text)};
    CLEANUP(labels_free)
    Labels *labels = naming_labels(&workloads->tree, cgroup->path, (ContainerName){0});
    return (Culprit){.name = labels ? naming_short_name(labels, text) : NULL};
}
