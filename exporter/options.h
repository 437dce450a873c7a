// The command line.
#pragma once

#include "base/log.h"
#include "collectors/linux/host/paths.h"
#include "config/config.h"

#define DEFAULT_LISTEN_ADDRESS ":9465"

// --collector.NAME or --no-collector.NAME
typedef struct {
    const ConfigSection *section;
    bool enables;
} CollectorFlag;

typedef enum {
    OUTPUT_PROMETHEUS,
    OUTPUT_TABLE,
    OUTPUT_TEXT,
    OUTPUT_JSON,
    OUTPUT_UNSET
} OutputFormat;

typedef struct {
    Arena arena;
    VECTOR(CollectorFlag) collector_flags; // the last one for a collector wins
    WordList arguments;                    // the command, then its operands
    const char *config_file;
    WordList events;
    WordList listen_addresses; // none means systemd's sockets, or else the default
    const char *pprof_address; // NULL: stacks go to local and authenticated clients
    bool systemd_socket;
    const char *web_config_file;
    bool enable_lifecycle;
    const char *telemetry_path;
    const char *ready_socket;
    HostPaths paths;
    LogLevel log_level;
    LogFormat log_format;
    bool help;
    bool version;

    // For `once` and `why`.
    uint64_t duration_ns;
    OutputFormat format;
    uint64_t repeat;      // 0 when not given
    char *const *command; // what follows "once --", up to a NULL; or NULL
} Options;

// Call options_free whether it succeeds or not.
int options_parse(Options *options, int argc, char **argv, Error *error);
void options_print_flags(FILE *out);
void options_free(Options *options);
