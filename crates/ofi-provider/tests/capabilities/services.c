// Clients and servers that find each other by node and service, from fi_getinfo(3) and fi_av(3).
// Each test has a network namespace to itself, so every port is free.
#include <arpa/inet.h>

#include "node.h"

static struct fi_info *resolve(const char *node, const char *service, uint64_t flags) {
    struct fi_info *info, *hints = hints_for(FI_MSG | FI_SOURCE);
    OK(fi_getinfo(API, node, service, flags, hints, &info));
    fi_freeinfo(hints);
    return info;
}

static struct node enabled(struct fi_info *info) {
    struct node n = NODE(.info = info);
    OK(fi_enable(n.ep));
    return n;
}

// The client sends its name, as libfabric's examples do, and then both talk.
static void introduce(struct node *n) {
    struct name name = name_of(n->ep);
    if (rank == 0) {
        POST(fi_recv(n->ep, name.bytes, sizeof name.bytes, NULL, ANY, NULL));
        drain(n->rx, 1);
        n->peer = insert(n->av, name);
    } else {
        POST(fi_send(n->ep, name.bytes, name.len, NULL, n->peer, NULL));
        drain(n->tx, 1);
    }
    char got[4];
    POST(fi_recv(n->ep, got, 4, NULL, ANY, NULL));
    POST(fi_inject(n->ep, "talk", 4, n->peer));
    fi_addr_t source = next_event(n->rx).source;
    CHECK(source == n->peer || SOCKETS("names a server on the wildcard address differently"));
    OK(memcmp(got, "talk", 4));
    meet();
}

// Rank 0 serves, and rank 1 is the client.
static void serve(struct fi_info *server, struct fi_info *client) {
    struct node n = enabled(rank == 0 ? server : client);
    meet();
    CHECK(server->src_addr && server->src_addrlen && client->dest_addr && client->dest_addrlen);
    if (rank == 1)
        EQUAL(fi_av_insert(n.av, client->dest_addr, 1, &n.peer, 0, NULL), 1);
    introduce(&n);
}

TEST(a_client_reaches_a_server_by_node_and_service) {
    serve(resolve("127.0.0.1", "7001", FI_SOURCE), resolve("127.0.0.1", "7001", FI_NUMERICHOST));
}

TEST(a_node_may_be_a_host_name) {
    serve(resolve("localhost", "7001", FI_SOURCE), resolve("localhost", "7001", 0));
}

TEST(a_server_may_give_only_its_service) {
    serve(resolve(NULL, "7001", FI_SOURCE), resolve("127.0.0.1", "7001", 0));
}

TEST(resolved_addresses_can_be_passed_back_as_hints) {
    struct fi_info *source = resolve("127.0.0.1", "7001", FI_SOURCE);
    struct fi_info *destination = resolve("127.0.0.1", "7001", 0);
    serve(query(source), query(destination));
}

TEST(a_node_and_service_can_be_inserted) {
    struct node n = enabled(resolve("127.0.0.1", rank == 0 ? "7001" : NULL, FI_SOURCE));
    meet();
    if (rank == 1)
        EQUAL(fi_av_insertsvc(n.av, "127.0.0.1", "7001", &n.peer, 0, NULL), 1);
    introduce(&n);
}

TEST(two_services_know_each_other_by_a_symmetric_insert, .tagwire_only = "it crashes") {
    struct node n = enabled(resolve("127.0.0.1", rank == 0 ? "7001" : "7002", FI_SOURCE));
    fi_addr_t peers[2];
    EQUAL(fi_av_insertsym(n.av, "127.0.0.1", 1, "7001", 2, peers, 0, NULL), 2);
    n.peer = peers[!rank];
    meet();
    greet(&n);
}

TEST(the_name_of_a_server_reaches_it_too) {
    struct node n = PAIR(.info = resolve("127.0.0.1", rank == 0 ? "7001" : "0", FI_SOURCE));
    greet(&n);
}

TEST(a_port_that_is_taken_is_refused, .alone = true) {
    int taken = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(7001), {htonl(INADDR_LOOPBACK)}, {0}};
    OK(bind(taken, (struct sockaddr *)&address, sizeof address));
    OK(listen(taken, 1));
    struct node n = DOMAIN(.info = resolve("127.0.0.1", "7001", FI_SOURCE));
    struct fid_cq *cq = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    int result = fi_endpoint(n.domain, n.info, &n.ep, NULL);
    if (result == 0) {
        keep(&n.ep->fid);
        OK(fi_ep_bind(n.ep, &n.av->fid, 0));
        OK(fi_ep_bind(n.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
        result = fi_enable(n.ep);
    }
    EQUAL(result, -FI_EADDRINUSE);
}

TEST(a_node_or_service_that_means_nothing_gives_no_data, .alone = true) {
    struct fi_info *info, *hints = hints_for(FI_MSG);
    if (!SOCKETS("ignores FI_NUMERICHOST"))
        EQUAL(fi_getinfo(API, "localhost", "7001", FI_NUMERICHOST, hints, &info), -FI_ENODATA);
    EQUAL(fi_getinfo(API, "127.0.0.1", "no such service", 0, hints, &info), -FI_ENODATA);
    EQUAL(fi_getinfo(API, "127.0.0.1", "no such service", FI_SOURCE, hints, &info), -FI_ENODATA);
}

TEST(only_a_client_with_the_key_is_served, .tagwire_only = "it has no keys") {
    setenv("TAGWIRE_KEY", rank == 0 ? "the right key for this test" : "a wrong key, just as long",
           1);
    if (rank == 0) {
        struct node n = enabled(resolve("127.0.0.1", "7001", FI_SOURCE));
        meet();
        introduce(&n);
        return;
    }
    meet();
    struct node n = enabled(resolve("127.0.0.1", "7001", 0));
    EQUAL(fi_av_insert(n.av, n.info->dest_addr, 1, &n.peer, 0, NULL), 1);
    POST(fi_send(n.ep, "let me in", 9, NULL, n.peer, &n));
    FAILED(n.tx, &n, ANY_ERROR);

    setenv("TAGWIRE_KEY", "the right key for this test", 1);
    n = enabled(resolve("127.0.0.1", "7001", 0));
    EQUAL(fi_av_insert(n.av, n.info->dest_addr, 1, &n.peer, 0, NULL), 1);
    introduce(&n);
}

static struct fi_info *as_sockaddr(uint32_t format, const char *node) {
    struct fi_info *info, *hints = hints_for(FI_MSG | FI_SOURCE | FI_DIRECTED_RECV);
    hints->addr_format = format;
    OK(fi_getinfo(API, node, NULL, node ? FI_SOURCE : 0, hints, &info));
    EQUAL(info->addr_format, format);
    return info;
}

// One message from `sender` to a receive that names it.
static void send_directed(struct node *n, int sender) {
    char got[4];
    if (rank == sender) {
        POST(fi_send(n->ep, "mine", 4, NULL, n->peer, NULL));
        drain(n->tx, 1);
    } else {
        POST(fi_recv(n->ep, got, 4, NULL, n->peer, NULL));
        struct event event = next_event(n->rx);
        OK(event.entry.err);
        EQUAL(event.source, n->peer);
    }
    meet();
}

TEST(socket_addresses_name_their_sources) {
    struct fi_info *infos[] = {as_sockaddr(FI_SOCKADDR_IN, NULL),
                               as_sockaddr(FI_SOCKADDR_IN, "127.0.0.1")};
    EACH (info, infos) {
        struct node n = PAIR(.info = *info);
        struct name name = name_of(n.ep);
        struct sockaddr_in address;
        EQUAL(name.len, sizeof address);
        memcpy(&address, name.bytes, sizeof address);
        CHECK(address.sin_family == AF_INET && address.sin_port != 0);
        send_directed(&n, 0);
        send_directed(&n, 1);
    }
}

TEST(a_receive_may_name_a_socket_address_after_its_message_came) {
    struct node n = PAIR(.info = as_sockaddr(FI_SOCKADDR_IN, "127.0.0.1"));
    char got[4];
    if (rank == 0) {
        POST(fi_sendmsg(n.ep, MSG("soon", 4, n.peer), FI_TRANSMIT_COMPLETE));
        drain(n.tx, 1);
    }
    meet();
    if (rank == 1) {
        POST(fi_recv(n.ep, got, 4, NULL, n.peer, NULL));
        EQUAL(next_event(n.rx).source, n.peer);
    }
}

TEST(two_socket_addresses_that_call_at_once_keep_order_and_source) {
    for (int round = 0; round < 5; round++) {
        struct node n = PAIR(.info = as_sockaddr(FI_SOCKADDR_IN, "127.0.0.1"));
        for (int i = 0; i < 10; i++)
            POST(fi_inject(n.ep, &i, sizeof i, n.peer));
        for (int i = 0, got; i < 10; i++) {
            POST(fi_recv(n.ep, &got, sizeof got, NULL, n.peer, NULL));
            EQUAL(next_event(n.rx).source, n.peer);
            EQUAL(got, i);
        }
        meet();
    }
}

TEST(a_name_can_be_set) {
    struct node n = NODE(.info = as_sockaddr(FI_SOCKADDR_IN, "127.0.0.1"));
    struct sockaddr_in address = {AF_INET, htons(7001 + rank), {htonl(INADDR_LOOPBACK)}, {0}};
    OK(fi_setname(&n.ep->fid, &address, sizeof address));
    OK(fi_enable(n.ep));
    OK(memcmp(name_of(n.ep).bytes, &address, sizeof address));
    address.sin_port = htons(7002 - rank);
    EQUAL(fi_av_insert(n.av, &address, 1, &n.peer, 0, NULL), 1);
    meet();
    greet(&n);
}

TEST(a_client_may_start_before_its_server, .tagwire_only = "it reports no FI_EHOSTUNREACH") {
    struct node n;
    if (rank == 1) {
        n = enabled(resolve("127.0.0.1", "7001", 0));
        EQUAL(fi_av_insert(n.av, n.info->dest_addr, 1, &n.peer, 0, NULL), 1);
        POST(fi_send(n.ep, "early", 5, NULL, n.peer, &n));
        FAILED(n.tx, &n, FI_EHOSTUNREACH);
    }
    meet();
    if (rank == 0)
        n = enabled(resolve("127.0.0.1", "7001", FI_SOURCE));
    meet();
    introduce(&n);
}

TEST(a_restarted_server_is_reached_by_inserting_it_again) {
    struct node n = rank == 1 ? enabled(resolve("127.0.0.1", "7001", 0)) : (struct node){0};
    for (int run = 0; run < 3; run++) {
        if (rank == 0)
            n = enabled(resolve("127.0.0.1", "7001", FI_SOURCE));
        meet();
        if (rank == 1)
            EQUAL(fi_av_insert(n.av, n.info->dest_addr, 1, &n.peer, 0, NULL), 1);
        introduce(&n);
        // The client forgets the server before it goes, and then after.
        if (rank == 1 && run == 0)
            OK(fi_av_remove(n.av, &n.peer, 1, 0));
        meet();
        if (rank == 0)
            close_all();
        meet();
        linger();
        if (rank == 1 && run > 0)
            OK(fi_av_remove(n.av, &n.peer, 1, 0));
    }
}
