// FI_DIRECTED_RECV and FI_SOURCE. Each rank has two endpoints, so that there are two senders.
#include "node.h"

struct two {
    struct node first, second;
    // The other rank's second endpoint, which the first has not inserted.
    struct name stranger;
};

static struct two open_two(uint64_t caps) {
    struct two two = {.first = PAIR(.caps = caps)};
    two.second = NODE(.caps = caps);
    OK(fi_enable(two.second.ep));
    two.second.peer = insert(two.second.av, swap_names(two.first.ep));
    two.stranger = swap_names(two.second.ep);
    return two;
}

TEST(a_directed_receive_takes_only_its_source) {
    struct two two = open_two(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV);
    struct node n = two.first;
    fi_addr_t sources[] = {n.peer, insert(n.av, two.stranger)};
    struct node *senders[] = {&n, &two.second};
    for (int tagged = 0; tagged < 2; tagged++) {
        int got[2];
        for (int i = 0; i < 2; i++)
            POST(tagged ? fi_trecv(n.ep, &got[i], sizeof(int), NULL, sources[i], 1, 0, &got[i])
                        : fi_recv(n.ep, &got[i], sizeof(int), NULL, sources[i], &got[i]));
        for (int i = 1; i >= 0; i--) {
            meet();
            POST(tagged ? fi_tinject(senders[i]->ep, &i, sizeof i, senders[i]->peer, 1)
                        : fi_inject(senders[i]->ep, &i, sizeof i, senders[i]->peer));
            DONE(n.rx, &got[i], (tagged ? FI_TAGGED : FI_MSG) | FI_RECV);
            EQUAL(got[i], i);
        }
    }
}

TEST(without_directed_receives_the_source_is_ignored) {
    struct two two = open_two(FI_MSG);
    char got[4];
    POST(fi_recv(two.first.ep, got, 4, NULL, two.first.peer, got));
    POST(fi_inject(two.second.ep, "else", 4, two.second.peer));
    DONE(two.first.rx, got, FI_MSG | FI_RECV);
}

static fi_addr_t source_seen(struct node *receiver, struct node *sender) {
    char got[4];
    meet();
    POST(fi_recv(receiver->ep, got, 4, NULL, ANY, NULL));
    POST(fi_inject(sender->ep, "from", 4, sender->peer));
    struct event event = next_event(receiver->rx);
    OK(event.entry.err);
    return event.source;
}

TEST(a_completion_names_its_source) {
    struct two two = open_two(FI_MSG | FI_SOURCE);
    fi_addr_t second = insert(two.first.av, two.stranger);
    EQUAL(source_seen(&two.first, &two.second), second);
    EQUAL(source_seen(&two.first, &two.first), two.first.peer);
}

TEST(a_source_is_not_available_until_it_is_inserted) {
    struct two two = open_two(FI_MSG | FI_SOURCE);
    EQUAL(source_seen(&two.first, &two.second), FI_ADDR_NOTAVAIL);
    fi_addr_t second = insert(two.first.av, two.stranger);
    EQUAL(source_seen(&two.first, &two.second), second);
}

TEST(a_message_that_came_before_its_source_was_inserted_matches_a_directed_receive) {
    struct two two = open_two(FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE);
    POST(fi_tsend(two.second.ep, "soon", 4, NULL, two.second.peer, 1, NULL));
    drain(two.second.tx, 1);
    meet();
    linger();
    char got[4];
    fi_addr_t second = insert(two.first.av, two.stranger);
    POST(fi_trecv(two.first.ep, got, 4, NULL, second, 1, 0, got));
    struct event event = next_event(two.first.rx);
    OK(event.entry.err);
    CHECK(event.source == second || SOCKETS("names a source on arrival"));
    OK(memcmp(got, "soon", 4));
}
