// Decides whether a request may reach its handler: the web config must be sound, then the client's
// certificate, the rate limit and the password must pass. The web config and the password take a
// job, for which the request waits.
#pragma once

#include "config/web.h"
#include "exporter/http/clients.h"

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

// bcrypt is slow by design, so it runs as a job, one check at a time, and a password that has
// passed is remembered.
typedef struct {
    Policy *policy;
    Clients *clients;
    struct PasswordCheck *check; // the one that runs, or NULL
    Client *being_checked;       // NULL once it has left
    uint8_t passed[REMEMBERED_LOGINS][DIGEST_BYTES];
    size_t passed_count;
} Admission;

// The check that runs is left to end unheard.
void admission_close(Admission *admission);

// Otherwise the request has been answered, or must pause and ask again.
bool admission_grants(Admission *admission, Client *client);

// Resumes the next request in line for a check of its password, if one can start.
bool admission_resume_next(Admission *admission);
