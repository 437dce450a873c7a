// Containers go by their names, on /metrics and on the status page.
#include <fcntl.h>
#include <sys/stat.h>

#include "support/cgroup_exporter.h"
#include "support/containers.h"

#define POD "/kubepods/burstable/pod" POD_UID

static Exporter *start(const char *settings) {
    return EXPORTER(.config = cgroup_config(settings),
                    .flags = ARGS("--path.rootfs", scratch_directory()));
}

static const char *in_pod(char digit) {
    return TEXT(POD "/%s", container_id(digit));
}

static void link_log(const char *container, char digit) {
    scratch_file("var/log/containers/.keep", "");
    REQUIRE(symlink(TEXT("/var/log/pods/shop_web-0_" POD_UID "/%s/0.log", container),
                    TEXT("%s/var/log/containers/web-0_shop_%s-%s.log", scratch_directory(),
                         container, container_id(digit))) == 0);
}

static double faults_where(const Exposition *exposition, const char *labels) {
    return metric(exposition, "perf_cgroup_page_faults_total{%s}", labels);
}

TEST(a_node_names_containers_and_leaves_services_empty) {
    link_log("api-server", 'a');
    cgroup_create(in_pod('a'));
    cgroup_create("/system.slice/sshd.service");
    cgroup_create(TEXT(POD "/crio-conmon-%s", container_id('a')));
    Exporter *exporter = start("");
    WORK(in_pod('a'), ANY_CPU, "faults", "10000");
    const Exposition *after = scrape(exporter);
    assert_near(faults_where(after, "namespace='shop',pod='web-0',container='api-server'"), 10000,
                1);
    assert_exactly(faults_where(after, "namespace='shop',pod='web-0',container=''"), 0);
    assert_exactly(faults_where(after, "namespace='',pod='',container='',unit='sshd.service'"), 0);
    assert_exactly(metric(after,
                          "perf_cgroup_info{cgroup='%s',container_id='%s',pod_uid='" POD_UID
                          "',qos='burstable'}",
                          in_pod('a'), container_id('a')),
                   1);
    assert_int_equal(series_count(after, "perf_cgroup_info"), 1);
}

TEST(a_name_that_is_late_or_never_comes_loses_no_count) {
    scratch_file("var/log/containers/.keep", "");
    Exporter *exporter = start("linger: 3s");
    for (const char *digit = "abcd"; *digit; digit++) {
        cgroup_create(in_pod(*digit));
        scrape(exporter);
        WORK(in_pod(*digit), ANY_CPU, "faults", "10000");
    }
    cgroup_remove(in_pod('d'));
    assert_int_equal(cgroup_count(scrape(exporter)), 0);
    link_log("late", 'b');
    assert_near(faults_where(scrape(exporter), "pod='web-0',container='late'"), 10000, 1);

    WAIT_UNTIL(cgroup_count(scrape(exporter)) == 4);
    assert_near(faults_where(exporter->last, TEXT("cgroup='%s',container='POD'", in_pod('a'))),
                10000, 1);
    assert_near(faults_where(exporter->last, "pod='web-0',container='cccccccccccc'"), 10000, 1);
    assert_near(faults_where(exporter->last, "container='dddddddddddd'"), 10000, 1);
}

// Without the host's files it is served at once, under its id.
TEST(a_late_name_ends_one_series_and_starts_another_at_0) {
    cgroup_create(in_pod('a'));
    Exporter *exporter =
        EXPORTER(.config =
                     TEXT("%ssamplers: [{name: f, event: page-faults, period: 1, histogram: true}]",
                          cgroup_config("")),
                 .flags = ARGS("--path.rootfs", scratch_directory()));
    double born = metric(scrape(exporter), "perf_cgroup_start_time_seconds");
    WORK(in_pod('a'), ANY_CPU, "faults", "10000");
    link_log("app", 'a');
    WAIT_UNTIL(cgroup_count(scrape(exporter)) == 2);
    assert_exactly(faults_where(exporter->last, "pod='web-0',container='app'"), 0);
    WORK(in_pod('a'), ANY_CPU, "faults", "5000");
    const Exposition *after = scrape(exporter);
    assert_near(faults_where(after, "pod='',container='aaaaaaaaaaaa'"), 10000, 1);
    assert_near(faults_where(after, "container='app'"), 5000, 1);
    assert_near(metric(after, "perf_sampled_f_count{container='aaaaaaaaaaaa'}"), 10000, 1);
    assert_near(metric(after, "perf_sampled_f_count{container='app'}"), 5000, 1);
    assert_exactly(metric(after, "perf_cgroup_start_time_seconds{container='aaaaaaaaaaaa'}"), born);
    REQUIRE(metric(after, "perf_cgroup_start_time_seconds{container='app'}") > born);
    assert_int_equal(series_count(after, "perf_cgroup_info"), 1);
}

static void add_docker_name(const char *root, char digit, const char *name) {
    scratch_file(TEXT("%s/containers/%s/config.v2.json", root, container_id(digit)),
                 TEXT("{\"Name\": \"/%s\"}", name));
}

static void add_podman_name(const char *root, char digit, const char *name) {
    scratch_file(TEXT("%s/overlay-containers/containers.json", root),
                 TEXT("[{\"id\": \"%s\", \"names\": [\"%s\"]}]", container_id(digit), name));
}

// Some come while it runs, also into parents that it has taken for workloads.
TEST(containers_are_found_below_any_parent) {
    const char *const containers[][3] = {
        {"/ecs/task1", container_id('a'), "ecs-web"},
        {"/limited", container_id('b'), "batch"},
        {"/default", container_id('c'), "cccccccccccc"},
        {"/lxc.payload", "mail", "mail"},
        {"/system.slice/db.service", TEXT("libpod-payload-%s", container_id('d')), "db"},
        {TEXT("/libpod_parent/%s", container_id('0')), TEXT("libpod-%s", container_id('e')),
         "in-pod"},
    };
    add_docker_name("var/lib/docker", 'a', "ecs-web");
    add_docker_name("var/lib/docker", 'b', "batch");
    add_podman_name("var/lib/containers/storage", 'd', "db");
    scratch_file("var/lib/containers/storage/overlay-containers/volatile-containers.json",
                 TEXT("[{\"id\": \"%s\", \"names\": [\"in-pod\"]}]", container_id('e')));
    cgroup_create("/system.slice/db.service/runtime");
    cgroup_create("/system.slice/plain.service/worker");
    cgroup_create(TEXT("/unwanted/%s", container_id('f')));
    cgroup_create(TEXT("/limited/%s/docker/%s", container_id('b'), container_id('9')));
    cgroup_create("/ecs/task1");
    cgroup_create("/default");
    cgroup_create("/lxc.payload/mail");
    Exporter *exporter = start("exclude: [/unwanted]");
    assert_exactly(faults_of(scrape(exporter), "/ecs"), 0);
    for (size_t i = 0; i < ARRAY_SIZE(containers); i++) {
        const char *path = TEXT("%s/%s", containers[i][0], containers[i][1]);
        if (access(cgroup_directory(path), F_OK) < 0)
            cgroup_create(path);
        scrape(exporter);
        WORK(path, ANY_CPU, "faults", "5000");
        assert_near(faults_where(scrape(exporter),
                                 TEXT("cgroup='%s',container='%s'", path, containers[i][2])),
                    5000, 1);
    }
    WORK("/system.slice/db.service/runtime", ANY_CPU, "faults", "5000");
    assert_near(faults_where(scrape(exporter), "unit='db.service'"), 10000, 1);
    assert_near(metric(exporter->last, "perf_cgroup_page_faults_total"), 35000, 1);
    assert_exactly(faults_of(exporter->last, "/system.slice/plain.service"), 0);
    assert_int_equal(cgroup_count(exporter->last), ARRAY_SIZE(containers) + 2);
}

TEST(names_are_found_in_each_usual_directory) {
    const char *user = "/user.slice/user-1000.slice/user@1000.service/user.slice";
    scratch_file("etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n");
    scratch_file("etc/docker/daemon.json", "{\"data-root\": \"/data/docker\"}");
    scratch_file("etc/containers/storage.conf",
                 "[storage]\n#graphroot = \"/no\"\ngraphroot = \"/data/pods\"\n");
    add_docker_name("data/docker", '1', "n1");
    add_docker_name("var/snap/docker/common/var-lib-docker", '2', "n2");
    add_docker_name("mnt/moved", '3', "n3");
    scratch_file("var/lib/.keep", "");
    REQUIRE(symlink("/mnt/moved", TEXT("%s/var/lib/docker", scratch_directory())) == 0);
    add_docker_name("home/ann/.local/share/docker", '4', "n4");
    add_podman_name("data/pods", '5', "n5");
    add_podman_name("home/ann/.local/share/containers/storage", '6', "n6");
    for (const char *digit = "123456"; *digit; digit++)
        cgroup_create(TEXT("%s/%s-%s.scope", strchr("46", *digit) ? user : "/system.slice",
                           *digit < '5' ? "docker" : "libpod", container_id(*digit)));
    const Exposition *exposition = scrape(start(""));
    for (const char *digit = "123456"; *digit; digit++)
        assert_exactly(metric(exposition, "perf_cgroup_info{container='n%c',container_id='%s'}",
                              *digit, container_id(*digit)),
                       1);
}

TEST(a_log_link_that_was_cut_still_names_its_container) {
    const char *pod = TEXT("p%0199d", 0);
    scratch_file("var/log/containers/.keep", "");
    for (const char *digit = "ab"; *digit; digit++) {
        const char *link = TEXT("%s_shop_app-%c-%s", pod, *digit, container_id(*digit));
        REQUIRE(symlink(TEXT("/var/log/pods/shop_%s_" POD_UID "/app-%c/0.log", pod, *digit),
                        TEXT("%s/var/log/containers/%.251s.log", scratch_directory(), link)) == 0);
        cgroup_create(in_pod(*digit));
    }
    const Exposition *exposition = scrape(start(""));
    for (const char *digit = "ab"; *digit; digit++)
        assert_exactly(faults_where(exposition, TEXT("cgroup='%s',pod='%s',container='app-%c'",
                                                     in_pod(*digit), pod, *digit)),
                       0);
}

TEST(include_and_exclude_take_names) {
    link_log("app", 'a');
    cgroup_create(in_pod('a'));
    cgroup_create(in_pod('b'));
    cgroup_create("/system.slice/sshd.service");
    Process *pause =
        work_start(in_pod('b'), ANY_CPU, ARGS("name", "pause", "sleeps", "600", "999999"));
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/comm", pause->pid)), "pause"));
    Exporter *exporter =
        EXPORTER(.config = cgroup_config("exclude: [container=POD]"),
                 .flags = ARGS("--web.enable-lifecycle", "--path.rootfs", scratch_directory()));
    WORK(in_pod('a'), ANY_CPU, "faults", "10000");
    assert_int_equal(cgroup_count(scrape(exporter)), 2);
    assert_lacks(exporter->last->text, container_id('b'));

    static const char *const steps[][3] = {
        {"include: [namespace=sh*]", "container='app'", "container='POD'"},
        {"include: [unit=ssh*, container=P*]", "unit='sshd.service'", "container='POD'"},
        {"include: [pod=web-*, /system.slice/*], exclude: [container=POD]", "container='app'",
         "unit='sshd.service'"}};
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        assert_string_equal(reload(exporter, cgroup_config(steps[i][0])).body, "reloaded\n");
        assert_int_equal(cgroup_count(scrape(exporter)), 2);
        REQUIRE(faults_where(exporter->last, steps[i][1]) >= 0);
        REQUIRE(faults_where(exporter->last, steps[i][2]) >= 0);
    }
    assert_near(faults_where(exporter->last, "container='app'"), 10000, 1);
}

TEST(a_late_name_can_bring_a_container_in) {
    cgroup_create(in_pod('a'));
    Exporter *exporter = start("include: [namespace=shop]");
    assert_int_equal(cgroup_count(scrape(exporter)), 0);
    link_log("app", 'a');
    WAIT_UNTIL(cgroup_count(scrape(exporter)) == 1);
    WORK(in_pod('a'), ANY_CPU, "faults", "10000");
    assert_near(faults_where(scrape(exporter), "container='app'"), 10000, 1);
}

TEST(doctor_notes_what_matches_nothing) {
    cgroup_create("/a.service");
    const char *table = process_output(exporter_command((Launch){
        .config = TEXT("{presets: [software], collectors: {cgroup: {include: [/a*, /b, unit=a.*, "
                       "pod=web]}, process: {targets: [{name: here, pid: %d}, {name: gone, comm: "
                       "no-such-comm}]}}}",
                       getpid()),
        .flags = ARGS("doctor")}));
    assert_contains(table, "note   '/b' selects no cgroup");
    assert_contains(table, "note   'pod=web' selects no cgroup");
    assert_int_equal(count_occurrences(table, "selects no cgroup"), 2);
    assert_contains(table, "note   no process matches 'gone'");
    assert_lacks(table, "'here'");
}

TEST(each_service_of_talos_is_a_workload) {
    static const char *const services[] = {
        "/init",        "/podruntime/etcd",         "/podruntime/kubelet", "/podruntime/runtime",
        "/system/apid", "/system/extensions/iscsid"};
    cgroup_create("/podruntime");
    Exporter *exporter = start("");
    for (size_t i = 0; i < ARRAY_SIZE(services); i++)
        cgroup_create(services[i]);
    scrape(exporter);
    WORK("/podruntime/etcd", ANY_CPU, "faults", "10000");
    const Exposition *exposition = scrape(exporter);
    assert_int_equal(cgroup_count(exposition), ARRAY_SIZE(services));
    assert_near(faults_of(exposition, "/podruntime/etcd"), 10000, 1);
    assert_exactly(faults_of(exposition, "/podruntime/kubelet"), 0);
    assert_exactly(faults_of(exposition, "/system/extensions/iscsid"), 0);
}

enum { NESTED_LEVELS = 20 };

// No path reaches the innermost, so each is made and removed through its parent's descriptor.
typedef struct {
    char name[251];
    int parents[NESTED_LEVELS];
    int count;
} Nest;

static void remove_nest(void *data) {
    Nest *nest = data;
    while (nest->count-- > 0) {
        unlinkat(nest->parents[nest->count], nest->name, AT_REMOVEDIR);
        close(nest->parents[nest->count]);
    }
}

// With a sampler the kernel announces each new cgroup, under a path that it cuts.
TEST(no_series_has_a_path_that_was_cut) {
    static Nest nest;
    memset(nest.name, 'n', sizeof nest.name - 1);
    Exporter *exporter =
        EXPORTER(.config =
                     TEXT("%ssamplers: [{name: f, event: faults, period: 1000, by: [cgroup]}]",
                          cgroup_config("include: ['/**']")));
    test_defer(remove_nest, &nest);
    for (int level = 0; level < NESTED_LEVELS; level++) {
        int parent = level == 0 ? open(sandbox_directory(), O_PATH | O_CLOEXEC)
                                : openat(nest.parents[level - 1], nest.name, O_PATH | O_CLOEXEC);
        REQUIRE(parent >= 0);
        nest.parents[nest.count++] = parent;
        REQUIRE(mkdirat(parent, nest.name, 0755) == 0);
    }
    const char *text = scrape(exporter)->text;
    assert_int_equal(cgroup_count(exporter->last),
                     (PATH_MAX - strlen(sandbox_directory())) / sizeof nest.name);
    for (const char *mark = "cgroup=\""; (text = strstr(text, mark));) {
        text += strlen(mark);
        const char *path = TEXT("%.*s", (int)strcspn(text, "\""), text);
        REQUIRE(path[0] != '/' || access(cgroup_directory(path), F_OK) == 0);
    }
}

TEST(a_pause_process_gives_its_container_away) {
    link_log("app", 'a');
    cgroup_create(in_pod('a'));
    cgroup_create(in_pod('b'));
    Process *pause =
        work_start(in_pod('b'), ANY_CPU, ARGS("name", "pause", "sleeps", "600", "999999"));
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/comm", pause->pid)), "pause"));
    assert_exactly(
        metric(scrape(start("")), "perf_cgroup_info{cgroup='%s',container='POD'}", in_pod('b')), 1);
}

TEST(docker_podman_systemd_and_slurm) {
    scratch_file(TEXT("var/lib/docker/containers/%s/config.v2.json", container_id('a')),
                 "{\"State\": {\"Name\": \"no\"}, \"Name\": \"/redis\"}");
    scratch_file("var/lib/containers/storage/overlay-containers/containers.json",
                 TEXT("[7, {\"id\": \"%s\", \"names\": [\"cache\"]}]", container_id('b')));
    cgroup_create(TEXT("/system.slice/docker-%s.scope", container_id('a')));
    cgroup_create(TEXT("/machine.slice/libpod-%s.scope", container_id('b')));
    cgroup_create("/system.slice/slurmstepd.scope/job_42/step_0");
    const Exposition *exposition = scrape(start(""));
    assert_exactly(metric(exposition, "perf_cgroup_info{container='redis',runtime='docker'}"), 1);
    assert_exactly(metric(exposition, "perf_cgroup_info{container='cache',runtime='podman'}"), 1);
    assert_exactly(faults_where(exposition, "slurm_job='42'"), 0);
    assert_null(strstr(exposition->text, "unit="));
}

TEST(without_the_hosts_files_nothing_is_withheld) {
    cgroup_create(in_pod('a'));
    assert_exactly(faults_where(scrape(start("")), "namespace='',container='aaaaaaaaaaaa'"), 0);
}

TEST(samples_carry_the_same_names) {
    link_log("app", 'a');
    cgroup_create(in_pod('a'));
    Exporter *exporter = EXPORTER(.config = "samplers: [{name: f, event: page-faults, period: 1}]",
                                  .flags = ARGS("--path.rootfs", scratch_directory()));
    WORK(in_pod('a'), ANY_CPU, "faults", "10000");
    assert_near(metric(scrape(exporter), "perf_sampled_f_total{pod='web-0',container='app'}"),
                10000, 1);
}

TEST(the_status_page_ranks_cgroups_and_escapes_their_names) {
    const char *hostile = "/<img src=x onerror='a'>&\"\xff";
    link_log("app", 'a');
    cgroup_create(hostile);
    cgroup_create(in_pod('a'));
    Exporter *exporter =
        EXPORTER(.config = TEXT("events: [nosuch/event=1/]\n%s", cgroup_config("")),
                 .flags = ARGS("--path.rootfs", scratch_directory()));
    WORK(in_pod('a'), ANY_CPU, "burn", "300");
    Reply reply = http_get(exporter->url, NULL);
    assert_contains(reply.headers, "text/html");
    assert_contains(reply.body, ">shop/web-0/app</a>");
    assert_contains(strstr(reply.body, "shop/web-0"),
                    "/&#60;img src=x onerror=&#39;a&#39;&#62;&#38;&#34;\ufffdff");
    assert_null(strstr(reply.body, "<img src=x"));
    assert_null(strstr(reply.body, "//"));
    assert_between(strtod(strstr(reply.body, "<meter value=\"") + strlen("<meter value=\""), NULL),
                   0.01, 1.05);
    assert_contains(reply.body, TEXT("engine: %s", test_engine()));
    assert_contains(reply.body, "unsupported<td>nosuch_event_1<small>");
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(a_node_names_containers_and_leaves_services_empty),
        CASE(a_name_that_is_late_or_never_comes_loses_no_count),
        CASE(a_pause_process_gives_its_container_away), CASE(docker_podman_systemd_and_slurm),
        CASE(without_the_hosts_files_nothing_is_withheld), CASE(samples_carry_the_same_names),
        CASE(a_late_name_ends_one_series_and_starts_another_at_0),
        CASE(containers_are_found_below_any_parent), CASE(names_are_found_in_each_usual_directory),
        CASE(a_log_link_that_was_cut_still_names_its_container),
        CASE(include_and_exclude_take_names), CASE(a_late_name_can_bring_a_container_in),
        CASE(each_service_of_talos_is_a_workload), CASE(no_series_has_a_path_that_was_cut),
        CASE(doctor_notes_what_matches_nothing),
        CASE(the_status_page_ranks_cgroups_and_escapes_their_names));
}
