// Turns the symbols of C++ and Rust into names for people.
#pragma once

#include "collectors/helper/frame.h"

// Without parameters and without the symbol's version. In a name that is too long, the innermost
// template arguments give way, so that the method at its end stays.
void demangle(const char *symbol, char name[MAX_NAME_BYTES]);
