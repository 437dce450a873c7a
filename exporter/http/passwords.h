// Basic authentication. bcrypt is slow by design, so it runs on a thread beside the loop, one check
// at a time, and a password that has passed is remembered.
#pragma once

#include <pthread.h>

#include "config/web.h"

enum { DIGEST_BYTES = 32, REMEMBERED_LOGINS = 64 };

// What a request claims, matched with the config.
typedef struct {
    char password[512];
    char hash[64];
    bool is_known_user;
    uint8_t digest[DIGEST_BYTES];
} Login;

// False unless the Authorization header is well-formed. There must be at least one user.
bool login_parse(const char *header, const Settings *users, Login *login);

typedef struct {
    int done_fd; // an eventfd, readable once the check has ended
    bool is_busy;
    pthread_t thread;
    Login login;
    bool has_passed;
    uint8_t passed[REMEMBERED_LOGINS][DIGEST_BYTES];
    size_t passed_count;
} Passwords;

bool passwords_remember(const Passwords *passwords, const Login *login);
bool passwords_start_check(Passwords *passwords, const Login *login);
// Waits for the running check, if any.
void passwords_finish_check(Passwords *passwords);
