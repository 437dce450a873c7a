// How a handler answers. It either does so before it returns, or calls http_defer and answers
// later, from the loop. Answers are sent without blocking, so a slow client stalls nobody.
#pragma once

#include "exporter/http/message.h"

// A line of plain text as the answer.
void http_answer(HttpRequest *request, unsigned status, const char *message);

// One response may go to many requests. If its text is incomplete, they get 503.
void http_respond(HttpRequest *request, HttpResponse *response);
void http_response_free(HttpResponse *response);

// The request waits in the queue, with a copy of the note and without a time limit. It leaves when
// it is answered, when the server stops, or between the handlers' calls when its client hangs up.
void http_defer(HttpRequest *request, HttpQueue *queue, const void *note, size_t size);

// Whether the client has closed its side. Most have then hung up, but `nc` still listens, and TCP
// tells the two apart only once we send. Such a request is cancelled when it is 5 seconds old.
bool http_may_be_abandoned(const HttpRequest *request);
