// A file that never answers holds up nothing but whoever asked for it. A FIFO stands for the kind.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/file.h"
#include "support/cgroup_exporter.h"
#include "support/containers.h"

static const char *make_fifo(const char *name) {
    const char *path = scratch_file(name, "");
    REQUIRE(unlink(path) == 0 && mkfifo(path, 0644) == 0);
    return path;
}

static void assert_counts_on(Exporter *exporter) {
    double before = faults_of(scrape(exporter), "/a");
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/a") - before, 10000, 1);
}

static void assert_one_warning(Exporter *exporter, const char *path) {
    WAIT_UNTIL((scrape(exporter), strstr(exporter_log(exporter), "not a regular file")));
    assert_counts_on(exporter);
    assert_int_equal(count_occurrences(exporter_log(exporter), "not a regular file"), 1);
    char *rest = (char *)exporter_log(exporter);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (strstr(line, "not a regular file")) {
            assert_contains(line, "level=warn");
            assert_contains(line, path);
        }
    }
}

TEST(a_fifo_as_a_pid_file_gets_a_warning) {
    cgroup_create("/a");
    const char *path = make_fifo("pid");
    Exporter *exporter =
        EXPORTER(.config =
                     TEXT("collectors: {process: {targets: [{name: t, pid_file: %s}]}}", path));
    assert_one_warning(exporter, path);
    assert_absent(metric(exporter->last, "perf_process_page_faults_total"));
    scratch_file("pid", TEXT("%d\n", getpid()));
    WAIT_UNTIL(series_count(scrape(exporter), "perf_process_page_faults_total") == 1);
}

TEST(a_fifo_as_dockers_config_gets_a_warning) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.flags = ARGS("--path.rootfs", scratch_directory()));
    const char *name = TEXT("var/lib/docker/containers/%s/config.v2.json", container_id('a'));
    make_fifo(name);
    cgroup_create(TEXT("/docker/%s", container_id('a')));
    assert_one_warning(exporter, name);
}

static void close_writer(void *fd) {
    close_fd(fd);
}

// Returns the connection that waits for the answer, once the exporter is reading the FIFO. The
// writer that it then has never writes.
static int begin_stalled_reload(const Exporter *exporter) {
    static int writer;
    const char *path = make_fifo(strrchr(exporter->config_path, '/') + 1);
    int connection = tcp_connect(exporter->port, false);
    tcp_send(connection, "POST /-/reload HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n");
    WAIT_UNTIL((writer = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC)) >= 0);
    test_defer(close_writer, &writer);
    return connection;
}

static bool has_answer(int connection) {
    return poll(&(struct pollfd){connection, POLLIN, 0}, 1, 0) > 0;
}

TEST(a_config_file_that_never_ends_fails_only_its_reload) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = "", .flags = RELOADABLE);
    int connection = begin_stalled_reload(exporter);
    assert_counts_on(exporter);
    assert_false(has_answer(connection));
    WAIT_UNTIL(has_answer(connection));
    assert_contains(tcp_receive(connection), "HTTP/1.1 500");
    assert_exactly(metric(scrape(exporter), "perf_event_exporter_config_last_reload_successful"),
                   0);
    assert_counts_on(exporter);

    REQUIRE(unlink(exporter->config_path) == 0);
    assert_int_equal(reload(exporter, "raw: true").status, 200);
    assert_int_equal(series_count(scrape(exporter), "perf_cgroup_page_faults_raw_total"), 1);
}

TEST(sigterm_ends_it_during_such_a_reload) {
    Exporter *exporter = EXPORTER(.config = "", .flags = RELOADABLE);
    begin_stalled_reload(exporter);
    kill(exporter->process->pid, SIGTERM);
    WAIT_UNTIL(process_has_ended(exporter->process));
    assert_int_equal(exporter->process->status, 0);
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(a_fifo_as_a_pid_file_gets_a_warning),
                     CASE(a_fifo_as_dockers_config_gets_a_warning),
                     CASE(a_config_file_that_never_ends_fails_only_its_reload),
                     CASE(sigterm_ends_it_during_such_a_reload));
}
