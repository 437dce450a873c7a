// The commands. Each gets a configured App and the operands after its name.
#pragma once

#include "exporter/app.h"

// Besides 0 and a negative errno with its Error, a command may return these.
enum {
    COMMAND_FAILED = 1,          // and it has said why
    COMMAND_BAD_USAGE = 2,       // with an Error
    COMMAND_PASSES_ON = 1 << 16, // with a wait status in the lower bits, which becomes ours
};

typedef int CommandFunction(App *app, WordList operands, Error *error);

CommandFunction command_serve;
CommandFunction command_why;
CommandFunction command_once;
CommandFunction command_check_config;
CommandFunction command_list;
CommandFunction command_explain;
CommandFunction command_doctor;
CommandFunction command_ready;

// Writes a command's whole output to stdout.
int command_print(Buffer *output, Error *error);
