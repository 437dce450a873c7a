#include "support/prometheus.h"

Prometheus prometheus_start(const Exporter *exporter, const char *job_settings, Arguments flags) {
    static unsigned started;
    const char *config = scratch_file(TEXT("prometheus%u.yml", ++started),
                                      TEXT("scrape_configs: [{job_name: perf, scrape_interval: 1s, "
                                           "static_configs: [{targets: ['127.0.0.1:%d']}]%s}]\n",
                                           exporter->port, job_settings));
    int port = free_port();
    Arguments command = ARGS("prometheus", TEXT("--config.file=%s", config),
                             TEXT("--storage.tsdb.path=%s.data", config),
                             TEXT("--web.listen-address=127.0.0.1:%d", port));
    Prometheus prometheus = {process_start(join_arguments(command, flags)),
                             TEXT("http://127.0.0.1:%d", port)};
    WAIT_UNTIL(process_has_ended(prometheus.process) ||
               http_get(TEXT("%s/-/ready", prometheus.url), NULL).status == 200);
    if (process_has_ended(prometheus.process))
        FAIL_TEST("Prometheus ended: %s", process_err(prometheus.process));
    return prometheus;
}

Reply prometheus_query(Prometheus prometheus, const char *query) {
    char *escaped = curl_easy_escape(NULL, query, 0);
    const char *url = TEXT("%s/api/v1/query?query=%s", prometheus.url, escaped);
    curl_free(escaped);
    return http_get(url, NULL);
}

double prometheus_value(Prometheus prometheus, const char *query) {
    Reply reply = prometheus_query(prometheus, query);
    if (reply.status != 200)
        FAIL_TEST("%s: %s", query, reply.body);
    const char *pair = strstr(reply.body, "\"value\":[");
    const char *value = pair ? strstr(pair, ",\"") : NULL;
    return value ? strtod(value + 2, NULL) : NAN;
}
