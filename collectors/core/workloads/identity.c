#include "collectors/core/workloads/identity.h"

#include <stdlib.h>

#include "base/text.h"

#define HEX "0123456789abcdef"
#define DIGITS "0123456789"

enum { STATIC_POD_UID_LENGTH = 32, SLUID_LENGTH = 14 };

// What the levels above have shown.
typedef struct {
    Identity identity;
    CgroupName parent;
    bool in_kubepods;
    bool in_slurm;
    bool is_quadlet; // a container that is a systemd unit too
} Descent;

// pod<UID>, or systemd's kubepods-burstable-pod<UID with underscores>.slice
static void find_pod(Descent *descent, const char *name) {
    const char *inner = strstr(name, "-pod");
    const char *uid = inner ? inner + strlen("-pod") : text_after(name, "pod");
    size_t length = uid ? strspn(uid, HEX "-_") : 0;
    if (length != POD_UID_LENGTH && length != STATIC_POD_UID_LENGTH)
        return;
    Identity *identity = &descent->identity;
    *identity = (Identity){.runtime = "", .qos = "guaranteed"};
    for (size_t i = 0; i < length; i++)
        identity->pod_uid[i] = (char)(uid[i] == '_' ? '-' : uid[i]);
    static const char *const classes[] = {"burstable", "besteffort"};
    for (size_t i = 0; i < ARRAY_SIZE(classes); i++)
        if (strstr(name, classes[i]) || text_equal(descent->parent, classes[i]))
            identity->qos = classes[i];
}

static const char *runtime_of_bare_id(const char *parent) {
    if (text_equal(parent, "docker"))
        return "docker";
    return text_equal(parent, "k8s.io") ? "containerd" : "";
}

// <ID>, <runtime>-<ID>.scope, or <slice>:<runtime>:<ID>. The scopes of conmon fit none of them.
static const char *id_in(const char *parent, const char *name, const char **runtime) {
    static const char *const runtimes[][2] = {{"cri-containerd", "containerd"},
                                              {"nerdctl", "containerd"},
                                              {"crio", "cri-o"},
                                              {"docker", "docker"},
                                              {"libpod-payload", "podman"},
                                              {"libpod", "podman"}};
    const char *id = strchr(name, ':') ? strchr(name, ':') + 1 : name;
    *runtime = runtime_of_bare_id(parent);
    for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++) {
        const char *rest = text_after(id, runtimes[i][0]);
        if (rest && (rest[0] == '-' || rest[0] == ':')) {
            id = rest + 1;
            *runtime = runtimes[i][1];
            break;
        }
    }
    size_t length = strlen(id) - (text_ends_with(id, ".scope") ? strlen(".scope") : 0);
    bool is_podman_pod = id == name && text_equal(parent, "libpod_parent");
    bool is_id = length == CONTAINER_ID_LENGTH && strspn(id, HEX) == length;
    return is_id && !is_podman_pod ? id : NULL;
}

// lxc/<name> before LXC 3.1, lxc.payload/<name> before 4.0, and lxc.payload.<name> since.
static const char *lxc_name_in(const char *parent, const char *name) {
    if (text_equal(parent, "lxc") || text_equal(parent, "lxc.payload"))
        return name;
    return text_after(name, "lxc.payload.");
}

bool identity_is_container(const char *parent, const char *name) {
    const char *runtime = NULL;
    return id_in(parent, name, &runtime) || lxc_name_in(parent, name);
}

// No unit or container has a longer name, and a part of one would be another's.
static void keep_name(char kept[NAME_MAX + 1], const char *name) {
    if (strlen(name) <= NAME_MAX)
        memcpy(kept, name, strlen(name) + 1);
}

static bool find_container(Descent *descent, const char *name) {
    Identity *identity = &descent->identity;
    const char *lxc_name = lxc_name_in(descent->parent, name);
    if (lxc_name)
        keep_name(identity->lxc_name, lxc_name);
    const char *runtime = NULL;
    const char *id = id_in(descent->parent, name, &runtime);
    if (!id)
        return false;
    memcpy(identity->container_id, id, CONTAINER_ID_LENGTH);
    identity->runtime = runtime;
    descent->is_quadlet =
        text_after(name, "libpod-payload-") && text_ends_with(descent->parent, ".service");
    return true;
}

// job_<number>, or in newer releases the job's SLUID right below slurmstepd's scope.
static void find_slurm_job(Descent *descent, const char *name) {
    const char *number = text_after(name, "job_");
    bool is_number = number && number[0] && !number[strspn(number, DIGITS)];
    bool is_sluid = text_ends_with(descent->parent, "slurmstepd.scope") && name[0] == 's' &&
                    strlen(name) == SLUID_LENGTH &&
                    !name[1 + strspn(name + 1, DIGITS "ABCDEFGHJKMNPQRSTVWXYZ")];
    const char *job = is_number ? number : name;
    if ((is_number || is_sluid) && strlen(job) < sizeof descent->identity.slurm_job)
        memcpy(descent->identity.slurm_job, job, strlen(job) + 1);
}

// A slice only groups others, so what lies below it is not that unit.
static void find_unit(Identity *identity, const char *name) {
    static const char *const kinds[] = {".service", ".scope", ".slice",
                                        ".socket",  ".mount", ".swap"};
    if (text_ends_with(identity->unit, ".slice"))
        identity->unit[0] = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (text_ends_with(name, kinds[i])) // systemd puts _ before a name that could clash
            keep_name(identity->unit, text_after(name, "_") ?: name);
}

Identity identity_of(const char *path) {
    Descent descent = {.identity = {.runtime = "", .qos = ""}};
    Identity *identity = &descent.identity;
    const char *rest = path;
    for (CgroupName name; cgroup_path_take_name(&rest, name);) {
        descent.in_kubepods |= strstr(name, "kubepods") != NULL;
        if (descent.in_kubepods)
            find_pod(&descent, name);
        if (find_container(&descent, name))
            identity->container_path_length = (size_t)(rest - path);
        if (descent.in_slurm)
            find_slurm_job(&descent, name);
        descent.in_slurm |= strstr(name, "slurm") != NULL;
        find_unit(identity, name);
        if (text_equal(descent.parent, "user.slice") && text_after(name, "user-") && !identity->uid)
            identity->uid = (unsigned)strtoul(name + strlen("user-"), NULL, 10);
        memcpy(descent.parent, name, strlen(name) + 1);
    }
    if ((identity->container_id[0] && !descent.is_quadlet) || identity->pod_uid[0] ||
        identity->slurm_job[0])
        identity->unit[0] = '\0';
    return *identity;
}
