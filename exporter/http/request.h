// Takes one request through the policy's checks to the handler, and sends the answer.
#pragma once

#include <microhttpd.h>

// libmicrohttpd's callbacks; their data is the HttpServer.
enum MHD_Result request_serve(void *data, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **started);
void request_end(void *data, struct MHD_Connection *connection, void **started,
                 enum MHD_RequestTerminationCode code);

// NULL without TLS.
void *connection_tls_session(struct MHD_Connection *connection);
