// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Makes exchanges of the bytes that go each way on one connection, without a look at them. An
// exchange lasts from the last bytes of the client's turn to the first of the server's.
//
// That is a request's latency only if the two take turns. So bytes that come out of turn count
// against a connection, and with too many of them it is left untimed.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"
#include "collectors/linux/bpf/requests_shared.h"

#define PAUSE_NS 1000000ULL      // a longer gap parts two messages
#define FAREWELL_NS 100000000ULL // last words that a close follows so soon were no request
#define HANGING_NS 500000000ULL  // from then on an exchange counts while it lasts

enum {
    // Each turn that is broken adds to a connection's disorder, and each exchange takes 1 away. So
    // it grows if more than one exchange in 8 has a broken turn.
    DISORDER_STEP = 8,
    DISORDER_UNTIMED = 2 * DISORDER_STEP + 1, // and it stays so until none is left
    MAX_DISORDER = 200,

    // One request may come in so many small packets. More are several, as HTTP/2 sends them.
    MAX_PIECES = 3,
    PIECE_BYTES = 500,

    // A TLS connection with one request has up to this many exchanges: hello, tickets, the request
    // and the farewell. The first ones are held back until it is clear what they were.
    OPENING_EXCHANGES = 4,
    SHORTEST_TLS_HELLO = 150,

    SHARDS = 4,
};

typedef enum { PHASE_CONNECTING, PHASE_OPEN, PHASE_ASKED, PHASE_ANSWERED } Phase;

// A TCP socket has one of these, for its own end. The two ends of a Unix stream share one.
typedef struct {
    __u64 client_cgroup_id; // 0 if unknown
    __u64 server_cgroup_id;
    __u64 last_ns;    // of the latest bytes either way
    __u64 due_ns;     // bytes of the reply that come later are out of turn
    __u64 counted_ns; // the exchange's time up to here has been added
    __u64 identity;   // TCP's initial sequence numbers; of a Unix stream, the client's inode
    __u32 sent;       // TCP's sequence numbers, as far as they have been accounted for
    __u32 received;
    __u32 packets_sent;
    __u32 turn_bytes; // of the client's latest
    __u32 address[4]; // the server's, at the client's end
    __u32 held_us[OPENING_EXCHANGES];
    __u16 port;
    __u8 phase;
    __u8 exchanges; // counts to just beyond the opening
    __u8 held;
    __u8 disorder;
    __u8 pieces; // of the client's turn, or those of the reply that came late
    bool is_client;
    bool is_server;
    bool is_untimed;
    bool may_be_tls; // by the length of the first turn
    bool is_tls;
} Connection;

#define DECLARE_SUMS(name)                                                                         \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(max_entries, MAX_EXCHANGE_SUMS);                                                    \
        __type(key, ExchangeKey);                                                                  \
        __type(value, ExchangeSum);                                                                \
    } name SEC(".maps")

DECLARE_SUMS(even_sums);
DECLARE_SUMS(odd_sums);
RequestGlobals request_globals SEC(".data.requests");

#define ADD(variable, amount) ((void)__atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED))

static __always_inline bool is_unix(const Connection *connection) {
    return connection->is_client && connection->is_server;
}

// One workload that calls many addresses must not crowd out the others' sums.
static __always_inline ExchangeSum *new_sum(void *sums, ExchangeKey *key) {
    if (key->port && request_globals.address_sums >= MAX_ADDRESS_SUMS) {
        __builtin_memset(key->address, 0, sizeof key->address);
        key->port = 0;
    } else if (key->port) {
        INCREMENT(request_globals.address_sums);
    }
    bpf_map_update_elem(sums, key, &(ExchangeSum){0}, BPF_NOEXIST);
    return bpf_map_lookup_elem(sums, key);
}

static __noinline int add_sum(ExchangeKey *key, __u64 count, __u64 ns, __u64 bytes) {
    if (!key->cgroup_id)
        return 0;
    key->shard = bpf_get_smp_processor_id() % SHARDS;
    void *sums = request_globals.turn & 1 ? (void *)&odd_sums : (void *)&even_sums;
    ExchangeSum *sum = bpf_map_lookup_elem(sums, key) ?: new_sum(sums, key);
    if (!sum) {
        INCREMENT(request_globals.dropped_sums);
        return 0;
    }
    ADD(sum->count, count);
    ADD(sum->ns, ns);
    if (bytes > 0)
        ADD(sum->bytes, bytes);
    return 0;
}

// The first cell whose limit it doesn't exceed.
__noinline int cell_of(__u64 ns) {
    __u64 cell = 0;
    for (__u64 step = WAIT_CELLS / 2; step > 0; step /= 2) {
        __u64 index = cell + step - 1;
        barrier_var(index);
        if (index < WAIT_CELLS - 1 && ns > settings.cell_limits_ns[index])
            cell += step;
    }
    return (int)cell;
}

static __noinline int add_for_server(const Connection *connection, ExchangeKind kind, __u64 count,
                                     __u64 ns) {
    if (!connection->is_server)
        return 0;
    ExchangeKey key = {.cgroup_id = connection->server_cgroup_id,
                       .kind = (__u8)kind,
                       .cell = kind == EXCHANGE_SERVED ? (__u8)cell_of(ns) : 0};
    return add_sum(&key, count, ns, connection->turn_bytes);
}

static __noinline int add_call(const Connection *connection, __u64 count, __u64 ns) {
    if (!connection->is_client)
        return 0;
    ExchangeKey key = {.cgroup_id = connection->client_cgroup_id,
                       .peer_cgroup_id = connection->server_cgroup_id,
                       .port = connection->port,
                       .kind = EXCHANGE_CALLED};
    __builtin_memcpy(key.address, connection->address, sizeof key.address);
    return add_sum(&key, count, ns, 0);
}

static __noinline int add_untimed(const Connection *connection, __u64 count) {
    add_for_server(connection, EXCHANGE_UNTIMED_SERVED, count, 0);
    if (!connection->is_client)
        return 0;
    ExchangeKey key = {.cgroup_id = connection->client_cgroup_id, .kind = EXCHANGE_UNTIMED_CALLED};
    return add_sum(&key, count, 0, 0);
}

// Lets go of the exchanges that were held back. So many of the first ones may have been no
// requests.
static __noinline int settle_held(Connection *connection, __u32 doubtful) {
    __u32 held = connection->held;
    connection->held = 0;
    if (held > 0 && doubtful > 0)
        add_untimed(connection, doubtful < held ? doubtful : held);
    for (__u32 i = 0; i < OPENING_EXCHANGES && i < held; i++) {
        if (i < doubtful)
            continue;
        add_for_server(connection, EXCHANGE_SERVED, 1, connection->held_us[i] * 1000ULL);
        add_call(connection, 1, connection->held_us[i] * 1000ULL);
    }
    return 0;
}

static __noinline int note_disorder(Connection *connection, __u64 times) {
    __u64 disorder = connection->disorder + times * DISORDER_STEP;
    connection->disorder = (__u8)(disorder < MAX_DISORDER ? disorder : MAX_DISORDER);
    if (connection->disorder < DISORDER_UNTIMED)
        return 0;
    connection->is_untimed = true;
    settle_held(connection, OPENING_EXCHANGES);
    return add_for_server(connection, EXCHANGE_OUT_OF_TURN, 1, 0);
}

static __always_inline __u64 ns_between(__u64 start_ns, __u64 end_ns) {
    return end_ns > start_ns ? end_ns - start_ns : 0;
}

// The time of the present exchange that has yet to be added.
static __always_inline __u64 uncounted_ns(const Connection *connection, __u64 asked_ns,
                                          __u64 now_ns) {
    __u64 counted_ns = connection->counted_ns;
    return ns_between(counted_ns > asked_ns ? counted_ns : asked_ns, now_ns);
}

static __always_inline void end_exchange(Connection *connection, __u64 at_ns) {
    __u64 latency_ns = ns_between(connection->last_ns, at_ns);
    __u64 call_ns = uncounted_ns(connection, connection->last_ns, at_ns);
    // A reply whose rest takes longer than its start has had only its headers sent early.
    connection->due_ns = at_ns + latency_ns + PAUSE_NS;
    if (connection->exchanges <= OPENING_EXCHANGES)
        connection->exchanges++;
    if (connection->disorder > 0)
        connection->disorder--;
    else
        connection->is_untimed = false;

    __u64 held = connection->held;
    barrier_var(held); // or clang bounds another copy of it than the one that it uses
    if (connection->is_untimed) {
        add_untimed(connection, 1);
    } else if (connection->exchanges <= OPENING_EXCHANGES && held < OPENING_EXCHANGES) {
        connection->held_us[held] = (__u32)((connection->is_server ? latency_ns : call_ns) / 1000);
        connection->held++;
    } else {
        if (held > 0)
            settle_held(connection, 0);
        add_for_server(connection, EXCHANGE_SERVED, 1, latency_ns);
        add_call(connection, 1, call_ns);
    }
}

// The sizes of a client's last flight in the usual handshakes: of TLS 1.3 with SHA-256 or SHA-384,
// with or without ChangeCipherSpec; and of TLS 1.2, resumed or with X25519 or P-256.
static __always_inline bool is_tls_finished(__u32 bytes) {
    return bytes == 58 || bytes == 64 || bytes == 74 || bytes == 80 || bytes == 51 || bytes == 93 ||
           bytes == 126;
}

static __noinline int on_client_bytes(Connection *connection, __u64 at_ns, __u32 bytes,
                                      __u32 packets) {
    bool begins_turn = connection->phase != PHASE_ASKED;
    __u32 pieces = begins_turn ? 0 : connection->pieces;
    __u32 more = bytes < packets * PIECE_BYTES ? packets : 0;
    connection->pieces = (__u8)(pieces + more < MAX_PIECES ? pieces + more : MAX_PIECES);
    if (pieces + more > MAX_PIECES)
        note_disorder(connection, pieces + more - MAX_PIECES);
    else if (!begins_turn && at_ns > connection->last_ns + PAUSE_NS)
        note_disorder(connection, 1);
    connection->phase = PHASE_ASKED;
    connection->turn_bytes = (begins_turn ? 0 : connection->turn_bytes) + bytes;
    connection->last_ns = at_ns;
    if (connection->is_tls)
        return 0;
    if (connection->exchanges == 0)
        connection->may_be_tls = connection->turn_bytes >= SHORTEST_TLS_HELLO;
    if (connection->exchanges == 1 && begins_turn && connection->may_be_tls &&
        is_tls_finished(bytes)) {
        connection->is_tls = true;
        connection->phase = PHASE_OPEN;
        connection->exchanges = connection->held = connection->disorder = 0;
    }
    return 0;
}

// What a server says before it is first asked is a greeting.
static __noinline int on_server_bytes(Connection *connection, __u64 at_ns) {
    if (connection->phase == PHASE_ASKED) {
        end_exchange(connection, at_ns);
        connection->phase = PHASE_ANSWERED;
        connection->pieces = 0;
    } else if (connection->phase == PHASE_ANSWERED && at_ns > connection->due_ns) {
        // One long reply must not cost a pool's connection its next 200 exchanges.
        bool counts = connection->pieces < MAX_PIECES;
        connection->pieces += counts;
        note_disorder(connection, counts);
        connection->due_ns = at_ns + PAUSE_NS;
    }
    connection->last_ns = at_ns;
    return 0;
}

// On a connection with any disorder, the last bytes may well expect no answer.
static __always_inline bool expects_answer(const Connection *connection) {
    return connection->disorder == 0 && !connection->is_untimed;
}

static __always_inline void count_hanging(Connection *connection, __u64 asked_ns, __u64 now_ns,
                                          bool is_unread) {
    if (!expects_answer(connection) || now_ns < asked_ns + HANGING_NS)
        return;
    __u64 ns = uncounted_ns(connection, asked_ns, now_ns);
    connection->counted_ns = now_ns;
    add_call(connection, 0, ns);
    add_for_server(connection, EXCHANGE_HANGING, 0, ns);
    if (is_unread)
        add_for_server(connection, EXCHANGE_UNREAD, 0, ns);
}

// For a connection that has gone quiet. A client goes on at once after the hello of TLS.
static __always_inline void on_quiet(Connection *connection) {
    __u32 held = connection->held;
    bool may_hold_hello = connection->may_be_tls && !connection->is_tls &&
                          held == connection->exchanges &&
                          (held > 1 || connection->phase == PHASE_ASKED);
    if (held > 0)
        settle_held(connection, connection->disorder > 0 ? OPENING_EXCHANGES : may_hold_hello);
}

static __noinline int on_close(Connection *connection, __u64 now_ns) {
    bool has_handshake = connection->is_tls || (connection->held > 1 && connection->may_be_tls);
    settle_held(connection, connection->disorder > 0 || has_handshake ? OPENING_EXCHANGES : 0);
    bool is_waiting = connection->phase == PHASE_ASKED || connection->phase == PHASE_CONNECTING;
    if (!is_waiting || now_ns < connection->last_ns + FAREWELL_NS)
        return 0;
    if (!expects_answer(connection))
        return add_untimed(connection, 1);
    add_for_server(connection, EXCHANGE_UNANSWERED, 1, now_ns - connection->last_ns);
    return add_call(connection, 1, uncounted_ns(connection, connection->last_ns, now_ns));
}
