#include "exporter/http/admission.h"

#include <crypt.h>
#include <gnutls/crypto.h>
#include <microhttpd.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/text.h"
#include "exporter/http/answer.h"

typedef struct PasswordCheck {
    Job job;
    Admission *admission; // for the loop alone; NULL once it is closed
    Login login;
    bool has_passed;
} PasswordCheck;

static bool decode(const char *header, char *text, size_t size) {
    if (!header || strncasecmp(header, "Basic ", strlen("Basic ")) != 0)
        return false;
    header += strlen("Basic ");
    gnutls_datum_t encoded = {(unsigned char *)header, (unsigned)strlen(header)};
    gnutls_datum_t plain = {0};
    if (gnutls_base64_decode2(&encoded, &plain) < 0 || !plain.data)
        return false;
    bool fits = plain.size < size && !memchr(plain.data, '\0', plain.size);
    snprintf(text, size, "%.*s", (int)plain.size, plain.data);
    gnutls_free(plain.data);
    return fits;
}

bool login_parse(const char *header, const Settings *users, Login *login) {
    char text[sizeof login->password];
    char *colon = decode(header, text, sizeof text) ? strchr(text, ':') : NULL;
    if (!colon)
        return false;
    *colon = '\0';
    // An unknown user takes as long as a known one, so that timing doesn't tell them apart.
    const Setting *match = users->items;
    FOR_EACH (user, *users)
        if (text_equal(user->name.text, text))
            match = user;
    *login = (Login){.is_known_user = text_equal(match->name.text, text)};
    snprintf(login->password, sizeof login->password, "%s", colon + 1);
    snprintf(login->hash, sizeof login->hash, "%s", match->value.text);
    return gnutls_hmac_fast(GNUTLS_MAC_SHA256, login->hash, strlen(login->hash), login->password,
                            strlen(login->password), login->digest) == 0;
}

// Whether this login has passed a check before.
static bool is_known_good(const Admission *admission, const Login *login) {
    bool found = false;
    for (size_t i = 0; i < admission->passed_count && i < REMEMBERED_LOGINS; i++)
        found |= gnutls_memcmp(admission->passed[i], login->digest, DIGEST_BYTES) == 0;
    return found && login->is_known_user;
}

static void run_check(Job *job) {
    PasswordCheck *check = (PasswordCheck *)job;
    const Login *login = &check->login;
    struct crypt_data scratch = {0};
    const char *hash = crypt_rn(login->password, login->hash, &scratch, sizeof scratch);
    check->has_passed = hash && gnutls_memcmp(hash, login->hash, strlen(login->hash) + 1) == 0 &&
                        login->is_known_user;
}

static void free_check(PasswordCheck *check) {
    explicit_bzero(&check->login, sizeof check->login);
    free(check);
}

static void on_done(Job *job) {
    PasswordCheck *check = (PasswordCheck *)job;
    Admission *admission = check->admission;
    if (admission && check->has_passed)
        memcpy(admission->passed[admission->passed_count++ % REMEMBERED_LOGINS],
               check->login.digest, DIGEST_BYTES);
    free_check(check);
    if (!admission)
        return;
    Client *client = admission->being_checked;
    admission->check = NULL;
    admission->being_checked = NULL;
    admission->clients->traffic->due_ns = monotonic_ns(); // for the next in line
    if (client) {
        client->current.password_was_checked = true;
        client->current.awaits_password_check = false;
        client_resume(client);
    }
}

static int start_check(Admission *admission, const Login *login) {
    PasswordCheck *check = malloc(sizeof *check);
    if (!check)
        return -ENOMEM;
    *check = (PasswordCheck){
        .job = {.run = run_check, .done = on_done}, .admission = admission, .login = *login};
    int result = job_start(&check->job);
    if (result < 0)
        free_check(check);
    else
        admission->check = check;
    return result;
}

void admission_close(Admission *admission) {
    if (admission->check)
        admission->check->admission = NULL;
}

enum { MAX_WAITING_LOGINS = 64 };

static bool refuse(Client *client, unsigned status, const char *message) {
    http_answer(&client->current.request, status, message);
    return false;
}

static size_t count_waiting_logins(const Admission *admission) {
    size_t count = 0;
    const Client *client = NULL;
    TAILQ_FOREACH (client, &admission->clients->list, link)
        if (client->current.awaits_password_check)
            count++;
    return count;
}

// A request comes here again when it is its turn, and once more after its check.
static bool has_logged_in(Admission *admission, Client *client) {
    const Settings *users = &admission->policy->rules->config.users;
    if (users->count == 0)
        return true;
    Login login;
    bool is_well_formed =
        login_parse(client_header(client, MHD_HTTP_HEADER_AUTHORIZATION), users, &login);
    if (is_well_formed && is_known_good(admission, &login))
        return true;
    if (!is_well_formed || client->current.password_was_checked)
        return refuse(client, MHD_HTTP_UNAUTHORIZED, "give a valid user and password");

    if (!admission->check) {
        if (start_check(admission, &login) < 0)
            return refuse(client, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory");
        admission->being_checked = client;
    } else if (count_waiting_logins(admission) >= MAX_WAITING_LOGINS) {
        return refuse(client, MHD_HTTP_TOO_MANY_REQUESTS, "too many passwords await their check");
    }
    client->current.awaits_password_check = true;
    return false;
}

bool admission_grants(Admission *admission, Client *client) {
    Policy *policy = admission->policy;
    Exchange *current = &client->current;
    if (!current->refresh)
        current->refresh = policy_request_refresh(policy);
    current->awaits_refresh = !policy_is_refreshed(policy, current->refresh);
    if (current->awaits_refresh || current->awaits_password_check)
        return false;
    if (policy->problem.message[0])
        return refuse(client, MHD_HTTP_INTERNAL_SERVER_ERROR,
                      "the web config can't be used; see the log");

    const Tls *tls = &policy->rules->tls;
    bool is_accepted = !tls->credentials || tls_admits(tls, client_tls_session(client));
    rules_hold(&client->rules, policy->rules);
    if (!is_accepted)
        return refuse(client, MHD_HTTP_FORBIDDEN, "the client's certificate is not accepted");
    if (!current->has_token && !policy_take_token(policy))
        return refuse(client, MHD_HTTP_TOO_MANY_REQUESTS, "over the web config's rate_limit");
    current->has_token = true;
    return has_logged_in(admission, client);
}

bool admission_resume_next(Admission *admission) {
    if (admission->check)
        return false;
    Client *client = NULL;
    TAILQ_FOREACH (client, &admission->clients->list, link) {
        if (client->current.awaits_password_check) {
            client->current.awaits_password_check = false;
            client_resume(client);
            return true;
        }
    }
    return false;
}
