// The commands. Each gets a configured App and the operands after its name.
#pragma once

#include "exporter/app.h"

typedef int CommandFunction(App *app, WordList operands, Error *error);

CommandFunction command_serve;
CommandFunction command_once;
CommandFunction command_check_config;

// Writes a command's whole output to stdout.
int command_print(Buffer *output, Error *error);
