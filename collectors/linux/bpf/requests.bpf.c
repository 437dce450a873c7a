// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Tells exchanges.bpf.h when bytes go each way on TCP sockets and Unix streams, and whose they are.
//
// No tracepoint sees TCP send. But the next packet to arrive shows that the sequence number has
// grown, and the socket has kept the time. A TCP socket's tracepoints fire under its lock;
// a reading visits it without, but only once it has gone quiet.
#include "collectors/linux/bpf/exchanges.bpf.h"

enum { AF_UNIX = 1, AF_INET = 2, SOCK_STREAM = 1 };
enum { MAX_NEW_SERVERS = 8192 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
    union {
        __u32 u6_addr32[4];
    } in6_u;
};

struct sock_common {
    __u32 skc_daddr;
    __u16 skc_dport;
    unsigned short skc_family;
    unsigned char skc_state;
    struct in6_addr skc_v6_daddr;
};

struct sock_cgroup_data {
    struct cgroup *cgroup;
};

struct sock_cgroup_data___old {
    __u64 val;
};

struct inode___numbered {
    unsigned long i_ino;
};

struct socket {
    struct file *file;
};

typedef struct {
    int owned;
} socket_lock_t;

struct sk_buff_head {
    struct sk_buff *prev;
};

struct sock {
    struct sock_common __sk_common; // NOLINT(bugprone-reserved-identifier,cert-dcl*): the kernel's
    socket_lock_t sk_lock;
    struct sk_buff_head sk_receive_queue;
    __u16 sk_type;
    __u8 sk_shutdown;
    __u32 sk_max_ack_backlog;
    struct socket *sk_socket;
    struct sock_cgroup_data sk_cgrp_data;
};

struct tcp_sock {
    __u64 bytes_received;
    __u64 bytes_acked;
    __u32 rcv_nxt;
    __u32 copied_seq;
    __u32 snd_nxt;
    __u32 snd_una;
    __u32 write_seq;
    __u32 data_segs_out;
    __u64 tcp_wstamp_ns;
    __u64 first_tx_mstamp;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct sk_buff {
    char cb[48];
    unsigned int len;
    unsigned char *data;
};

#pragma clang attribute pop

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, __u64); // the address of the socket; for a Unix stream, of the server's
    __type(value, Connection);
} connections SEC(".maps");

// The cgroups of accepted sockets, by both initial sequence numbers, which NAT leaves alone. A
// client looks its server up in its first exchanges, so the entries may soon give way. For Unix
// streams, who last replied, by the address that all of a listener's sockets share.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_NEW_SERVERS);
    __type(key, __u64);
    __type(value, __u64);
} servers SEC(".maps");

static __always_inline __u64 current_cgroup_id(void) {
    if (!settings.is_v1)
        return bpf_get_current_cgroup_id();
    const struct cgroup *cgroup = cgroup_of_task_at(bpf_get_current_task());
    return BPF_CORE_READ(cgroup, kn, id);
}

// Of whoever made the socket or its listener, or 0. A socket knows only its cgroup of v2, and
// before Linux 5.15 the controllers net_cls and net_prio take the place of that.
static __always_inline __u64 creator_cgroup_id(const struct sock *sk) {
    if (settings.is_v1)
        return 0;
    if (bpf_core_field_exists(sk->sk_cgrp_data.cgroup))
        return sk->sk_cgrp_data.cgroup->kn->id;
    __u64 word = BPF_CORE_READ((const struct sock_cgroup_data___old *)&sk->sk_cgrp_data, val);
    return word & 3 ? 0 : BPF_CORE_READ((const struct cgroup *)word, kn, id);
}

static __always_inline Connection *connection_of(const void *sk) {
    return bpf_map_lookup_elem(&connections, &(__u64){(__u64)sk});
}

static __always_inline Connection *remember(const void *sk, const Connection *connection) {
    if (bpf_map_update_elem(&connections, &(__u64){(__u64)sk}, connection, BPF_ANY) == 0)
        return connection_of(sk);
    INCREMENT(request_globals.dropped_sockets);
    return NULL;
}

static __always_inline bool is_after(__u32 sequence, __u32 other) {
    return (__s32)(sequence - other) > 0;
}

// The same at both ends. Only the opener counts its SYN among the bytes that were acknowledged.
static __always_inline __u64 initial_sequences(const struct tcp_sock *tcp, bool is_client) {
    __u32 own = tcp->snd_una - (__u32)tcp->bytes_acked;
    __u32 other = tcp->rcv_nxt - (__u32)tcp->bytes_received;
    return is_client ? (__u64)(own + 1) << 32 | other : (__u64)other << 32 | own;
}

static __always_inline void set_owner(Connection *connection, __u64 cgroup_id) {
    if (connection->is_client) {
        connection->client_cgroup_id = cgroup_id;
    } else if (connection->server_cgroup_id != cgroup_id) {
        connection->server_cgroup_id = cgroup_id;
        bpf_map_update_elem(&servers, &connection->identity, &cgroup_id, BPF_ANY);
    }
}

static __always_inline void find_server(Connection *connection) {
    if (!connection->is_client || connection->exchanges > OPENING_EXCHANGES)
        return;
    const __u64 *cgroup_id = bpf_map_lookup_elem(&servers, &connection->identity);
    if (cgroup_id)
        connection->server_cgroup_id = *cgroup_id;
}

static __noinline Connection *open_tcp(const struct sock *sk, const struct tcp_sock *tcp,
                                       bool is_client, Phase phase) {
    Connection fresh = {.last_ns = bpf_ktime_get_ns(),
                        .identity = initial_sequences(tcp, is_client),
                        .sent = tcp->snd_una,
                        .received = tcp->rcv_nxt,
                        .packets_sent = tcp->data_segs_out,
                        .phase = (__u8)phase,
                        .is_client = is_client,
                        .is_server = !is_client};
    const struct sock_common *common = &sk->__sk_common;
    if (is_client) {
        fresh.port = common->skc_dport;
        fresh.address[2] = __builtin_bswap32(0xffff);
        fresh.address[3] = common->skc_daddr;
        if (common->skc_family != AF_INET && bpf_core_field_exists(common->skc_v6_daddr))
            bpf_core_read(fresh.address, sizeof fresh.address, &common->skc_v6_daddr);
    }
    set_owner(&fresh, phase == PHASE_CONNECTING ? current_cgroup_id() : creator_cgroup_id(sk));
    return remember(sk, &fresh);
}

static __always_inline void on_bytes(Connection *connection, bool is_clients, __u64 at_ns,
                                     __u32 bytes, __u32 packets) {
    if (is_clients)
        on_client_bytes(connection, at_ns, bytes, packets);
    else
        on_server_bytes(connection, at_ns);
}

// Accounts for what has happened on the socket without a tracepoint.
static __noinline int catch_up(Connection *connection, const struct tcp_sock *tcp, __u64 now_ns) {
    // Bytes that came with the end of the handshake, or that filled a gap.
    if (is_after(tcp->rcv_nxt, connection->received)) {
        on_bytes(connection, connection->is_server, connection->last_ns,
                 tcp->rcv_nxt - connection->received, 1);
        connection->received = tcp->rcv_nxt;
    }
    __u32 bytes = tcp->snd_nxt - connection->sent;
    if (bytes == 0)
        return 0;
    connection->sent = tcp->snd_nxt;
    // The latest send, which pacing may date ahead; and the first, if nothing was in flight then.
    __u64 last_ns = tcp->tcp_wstamp_ns < now_ns ? tcp->tcp_wstamp_ns : now_ns;
    __u64 first_ns = tcp->first_tx_mstamp * 1000 + 999;
    if (first_ns < connection->last_ns || first_ns > last_ns)
        first_ns = last_ns;
    // Who speaks without having read what was said doesn't answer it.
    if (tcp->copied_seq != tcp->rcv_nxt && connection->phase != PHASE_OPEN)
        note_disorder(connection, 1);
    on_bytes(connection, connection->is_client, first_ns, bytes,
             tcp->data_segs_out - connection->packets_sent);
    connection->packets_sent = tcp->data_segs_out;
    if (last_ns > first_ns)
        on_bytes(connection, connection->is_client, last_ns, 0, 0);
    return 0;
}

// A FIN takes a sequence number too. The packet begins with its header, of which this reads the
// length.
static __always_inline bool is_bare_fin(const struct sk_buff *skb, __u32 sequences) {
    __u8 words = 0;
    return sequences == 1 && bpf_probe_read_kernel(&words, 1, skb->data + 12) == 0 &&
           skb->len == (words >> 4) * 4U;
}

// For each packet that arrives on an established connection, before TCP takes it in.
SEC("tp_btf/tcp_probe")
int BPF_PROG(on_packet, struct sock *sk, const struct sk_buff *skb) {
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
    if (!tcp)
        return 0;
    Connection *connection = connection_of(sk);
    // One from before our start. An accepted socket has inherited its listener's backlog.
    if (!connection || is_unix(connection))
        connection = open_tcp(sk, tcp, sk->sk_max_ack_backlog == 0, PHASE_OPEN);
    if (!connection)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    find_server(connection);
    catch_up(connection, tcp, now_ns);

    // TCP's control block begins with the packet's first sequence number and the one after its
    // last.
    const __u32 *sequences = (const __u32 *)skb->cb;
    __u32 end = sequences[1];
    if (end == sequences[0] || !is_after(end, connection->received) ||
        is_after(sequences[0], tcp->rcv_nxt) || is_bare_fin(skb, end - sequences[0]))
        return 0;
    on_bytes(connection, connection->is_server, now_ns, end - connection->received, 1);
    connection->received = end;
    return 0;
}

// Either side's FIN ends the timing.
static __always_inline void close_tcp(Connection *connection, const struct tcp_sock *tcp,
                                      int new_state) {
    __u64 now_ns = bpf_ktime_get_ns();
    if (connection->phase != PHASE_CONNECTING) {
        if (new_state == BPF_TCP_CLOSE_WAIT) // the FIN has been counted as a byte
            connection->received = tcp->rcv_nxt;
        find_server(connection);
        catch_up(connection, tcp, now_ns);
        // A reply that was corked goes out with the FIN.
        if (connection->is_server && new_state == BPF_TCP_FIN_WAIT1 &&
            tcp->write_seq != tcp->snd_nxt)
            on_server_bytes(connection, now_ns);
    }
    on_close(connection, now_ns);
}

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(on_state, struct sock *sk, int old_state, int new_state) {
    bool was_tracked = old_state == BPF_TCP_SYN_SENT || old_state == BPF_TCP_ESTABLISHED;
    if (!was_tracked && new_state != BPF_TCP_SYN_SENT && new_state != BPF_TCP_ESTABLISHED)
        return 0;
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
    if (!tcp)
        return 0;
    if (!was_tracked) {
        bool is_client = new_state == BPF_TCP_SYN_SENT;
        open_tcp(sk, tcp, is_client, is_client ? PHASE_CONNECTING : PHASE_OPEN);
        return 0;
    }
    Connection *connection = connection_of(sk);
    if (!connection || is_unix(connection))
        return 0;
    if (new_state == BPF_TCP_ESTABLISHED) {
        connection->phase = PHASE_OPEN;
        connection->identity = initial_sequences(tcp, true);
        connection->sent = tcp->snd_nxt;
        connection->received = tcp->rcv_nxt;
        return 0;
    }
    close_tcp(connection, tcp, new_state);
    bpf_map_delete_elem(&connections, &(__u64){(__u64)sk});
    return 0;
}

// It runs in whoever reads, who need not have made the socket: systemd may have made the listener.
// The kernel's own readers, such as iSCSI's, may run in an interrupt, and then don't own the lock.
SEC("tp_btf/tcp_rcv_space_adjust")
int BPF_PROG(on_read, struct sock *sk) {
    __u64 cgroup_id = current_cgroup_id();
    if (cgroup_id == creator_cgroup_id(sk) || !sk->sk_lock.owned)
        return 0;
    Connection *connection = connection_of(sk);
    if (connection && !is_unix(connection))
        set_owner(connection, cgroup_id);
    return 0;
}

static __always_inline __u32 inode_of(const struct sock *sk) {
    const void *inode = BPF_CORE_READ(sk, sk_socket, file, f_inode);
    return (__u32)BPF_CORE_READ((const struct inode___numbered *)inode, i_ino);
}

static __always_inline __u64 listener_of(const struct sock *server) {
    return (__u64)BPF_CORE_READ((const struct unix_sock *)server, addr);
}

// No tracepoint tells of its close, so nothing can be held back until then. Should the server hang
// before its first reply, it is taken to be the one that replied on the listener's last connection.
static __noinline Connection *open_unix(const struct sock *server, __u32 inode) {
    const __u64 *cgroup_id = bpf_map_lookup_elem(&servers, &(__u64){listener_of(server)});
    return remember(server, &(Connection){.server_cgroup_id = cgroup_id ? *cgroup_id : 0,
                                          .identity = inode,
                                          .phase = PHASE_OPEN,
                                          .exchanges = OPENING_EXCHANGES + 1,
                                          .is_client = true,
                                          .is_server = true});
}

// 0 if they have been read already.
static __always_inline __u32 latest_bytes(const struct sock *sk) {
    const struct sk_buff *skb = sk->sk_receive_queue.prev;
    return (const void *)skb != &sk->sk_receive_queue ? BPF_CORE_READ(skb, len) : 0;
}

// Since Linux 6.3. It runs in the sender, with the receiver's socket. Of a stream's two ends only
// the accepted one has an address.
SEC("tp_btf/sk_data_ready")
int BPF_PROG(on_unix_bytes, struct sock *sk) {
    if (sk->__sk_common.skc_family != AF_UNIX || sk->sk_type != SOCK_STREAM)
        return 0;
    const struct unix_sock *receiver = bpf_skc_to_unix_sock(sk);
    const struct sock *sender = receiver ? receiver->peer : NULL;
    if (!sender)
        return 0;
    bool is_clients = receiver->addr;
    if (is_clients == (BPF_CORE_READ((const struct unix_sock *)sender, addr) != NULL))
        return 0;
    const struct sock *client = is_clients ? sender : sk;
    const struct sock *server = is_clients ? sk : sender;
    __u32 inode = inode_of(client);
    Connection *connection = connection_of(server);
    if (!connection || !is_unix(connection) || connection->identity != inode)
        connection = open_unix(server, inode);
    if (!connection)
        return 0;
    __u64 cgroup_id = current_cgroup_id();
    if (is_clients) {
        connection->client_cgroup_id = cgroup_id;
    } else if (connection->server_cgroup_id != cgroup_id) {
        connection->server_cgroup_id = cgroup_id;
        bpf_map_update_elem(&servers, &(__u64){listener_of(server)}, &cgroup_id, BPF_ANY);
    }
    on_bytes(connection, is_clients, bpf_ktime_get_ns(), is_clients ? latest_bytes(sk) : 0, 0);
    return 0;
}

// The socket may have been freed, so this and the next only peek at it.
static __always_inline bool is_open(const Connection *connection, const struct sock *sk) {
    __u8 state = BPF_CORE_READ(sk, __sk_common.skc_state);
    if (!is_unix(connection))
        return BPF_CORE_READ(sk, __sk_common.skc_family) != AF_UNIX &&
               (state == BPF_TCP_ESTABLISHED || state == BPF_TCP_SYN_SENT);
    const struct unix_sock *server = (const struct unix_sock *)sk;
    return bpf_core_field_exists(server->peer) && BPF_CORE_READ(sk, sk_shutdown) == 0 &&
           inode_of(BPF_CORE_READ(server, peer)) == connection->identity;
}

static __always_inline void visit_tcp(Connection *connection, const struct tcp_sock *tcp,
                                      __u64 now_ns) {
    __u32 received = BPF_CORE_READ(tcp, rcv_nxt);
    bool has_sent = BPF_CORE_READ(tcp, snd_nxt) != connection->sent;
    bool is_asked = connection->phase == PHASE_ASKED;
    find_server(connection);
    if (connection->is_server) {
        if (!has_sent && (is_asked || is_after(received, connection->received)))
            count_hanging(connection, connection->last_ns, now_ns,
                          BPF_CORE_READ(tcp, copied_seq) != received);
    } else if (is_asked || connection->phase == PHASE_CONNECTING) {
        count_hanging(connection, connection->last_ns, now_ns, false);
    } else if (has_sent) { // and not even acknowledged
        count_hanging(connection, BPF_CORE_READ(tcp, first_tx_mstamp) * 1000, now_ns, false);
    }
}

// For a reading, on the connections that have been quiet for a while: counts the exchanges that
// hang, lets go of those that were held back, and forgets sockets whose end wasn't seen.
__noinline int visit_socket(__u64 address) {
    Connection *connection = connection_of((const void *)address);
    __u64 now_ns = bpf_ktime_get_ns();
    if (!connection || now_ns < connection->last_ns + HANGING_NS)
        return 0;
    if (!is_open(connection, (const struct sock *)address)) {
        bpf_map_delete_elem(&connections, &address);
        return 0;
    }
    on_quiet(connection);
    if (!is_unix(connection))
        visit_tcp(connection, (const struct tcp_sock *)address, now_ns);
    else if (connection->phase == PHASE_ASKED)
        count_hanging(connection, connection->last_ns, now_ns, false);
    return 0;
}

SEC("raw_tp")
int visit(const struct bpf_raw_tracepoint_args *context) {
    __u64 count = context->args[0];
    for (__u32 i = 0; i < VISIT_BATCH && i < count; i++)
        visit_socket(request_globals.sockets_to_visit[i]);
    return 0;
}
