// Names as container runtimes and the kubelet make them.
#pragma once

#include "support/test.h"

#define POD_UID "0f3c1a7e-52b4-4d09-9c6e-7a8b9c0d1e2f"
#define POD_UID_IN_SYSTEMD "0f3c1a7e_52b4_4d09_9c6e_7a8b9c0d1e2f"

// 64 times the digit.
static inline const char *container_id(char digit) {
    char id[65] = "";
    memset(id, digit, 64);
    return TEXT("%s", id);
}
