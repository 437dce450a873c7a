#include "support/judges.h"

void assert_parsers_accept(const Exporter *exporter) {
    static const char parse_openmetrics[] =
        "import sys; from prometheus_client.openmetrics.parser import "
        "text_string_to_metric_families as parse; "
        "assert list(parse(open(sys.argv[1], 'rb').read().decode()))";
    const char *url = TEXT("%s/metrics", exporter->url);
    const char *text = scratch_file("text", http_get(url, NULL).body);
    process_output(ARGS("sh", "-c", "promtool check metrics <\"$0\"", text));
    const char *openmetrics = scratch_file(
        "openmetrics", http_get(url, ARGS("Accept: application/openmetrics-text")).body);
    process_output(ARGS("/usr/bin/python3", "-c", parse_openmetrics, openmetrics));
}

double perf_stat_count(const char *csv, const char *event) {
    const char *line = strstr(csv, TEXT(",%s,", event));
    if (!line)
        FAIL_TEST("no %s in:\n%s", event, csv);
    while (line > csv && line[-1] != '\n')
        line--;
    return strtod(line, NULL);
}
