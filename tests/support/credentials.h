// Passwords and certificates for the web config.
#pragma once

#include <crypt.h>

#include "support/process.h"

static inline const char *bcrypt(const char *password, unsigned cost) {
    return TEXT("%s", crypt(password, crypt_gensalt("$2y$", cost, NULL, 0)));
}

static inline const char *scratch_path(const char *name, const char *suffix) {
    return TEXT("%s/%s%s", scratch_directory(), name, suffix);
}

// Makes NAME.crt and NAME.key in the scratch directory: a CA without an issuer, else a leaf.
static inline void make_certificate(const char *name, const char *issuer, const char *key_type,
                                    const char *extension) {
    Arguments command =
        ARGS("openssl", "req", "-x509", "-nodes", "-subj", TEXT("/CN=%s", name), "-keyout",
             scratch_path(name, ".key"), "-out", scratch_path(name, ".crt"), "-newkey", key_type);
    if (text_equal(key_type, "ec"))
        command = join_arguments(command, ARGS("-pkeyopt", "ec_paramgen_curve:prime256v1"));
    if (issuer)
        command = join_arguments(command, ARGS("-CA", scratch_path(issuer, ".crt"), "-CAkey",
                                               scratch_path(issuer, ".key"), "-addext",
                                               "basicConstraints=CA:FALSE", "-addext", extension));
    process_output(command);
}
