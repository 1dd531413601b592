// fi_av(3) and fi_getname.
#include "node.h"

TEST(a_table_numbers_its_addresses_and_a_map_names_them) {
    const enum fi_av_type types[] = {FI_AV_TABLE, FI_AV_MAP};
    EACH (type, types) {
        struct node n = NODE(.caps = FI_MSG, .av_type = *type), targets[3];
        OK(fi_enable(n.ep));
        char names[3 * sizeof(struct name)], got[3];
        size_t len = 0;
        for (int i = 0; i < 3; i++) {
            targets[i] = NODE(.caps = FI_MSG);
            OK(fi_enable(targets[i].ep));
            POST(fi_recv(targets[i].ep, &got[i], 1, NULL, ANY, NULL));
            struct name name = swap_names(targets[i].ep);
            len = name.len;
            memcpy(names + i * len, name.bytes, len);
        }
        fi_addr_t peers[3] = {0, 9, 9};
        // A table needs no output.
        EQUAL(fi_av_insert(n.av, names, 1, *type == FI_AV_MAP ? peers : NULL, FI_MORE, NULL), 1);
        EQUAL(fi_av_insert(n.av, names + len, 2, peers + 1, 0, NULL), 2);
        for (size_t i = 0; i < 3; i++) {
            CHECK(*type == FI_AV_MAP || peers[i] == i);
            struct name found = {.len = sizeof found.bytes};
            OK(fi_av_lookup(n.av, peers[i], found.bytes, &found.len));
            CHECK(found.len == len && !memcmp(found.bytes, names + i * len, len));
            POST(fi_inject(n.ep, &"abc"[i], 1, peers[i]));
            drain(targets[i].rx, 1);
        }
        OK(memcmp(got, "abc", 3));
        meet();
    }
}

TEST(a_removed_address_can_be_inserted_again) {
    struct node n = PAIR(.caps = FI_MSG);
    struct name name = swap_names(n.ep);
    greet(&n);
    if (rank == 0) {
        OK(fi_av_remove(n.av, &n.peer, 1, 0));
        linger();
        n.peer = insert(n.av, name);
        CHECK(n.peer == 0 || SOCKETS("does not use an index again"));
    }
    meet();
    greet(&n);
}

TEST(an_endpoint_that_opens_later_knows_the_inserted_addresses) {
    struct node n = PAIR(.caps = FI_MSG);
    struct fid_ep *later;
    OK(fi_endpoint(n.domain, n.info, &later, NULL));
    keep(&later->fid);
    OK(fi_ep_bind(later, &n.av->fid, 0));
    OK(fi_ep_bind(later, &n.tx->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(later));
    char got[4];
    POST(fi_recv(n.ep, got, 4, NULL, ANY, got));
    POST(fi_send(later, "late", 4, NULL, n.peer, later));
    DONE(n.tx, later, FI_MSG | FI_SEND);
    DONE(n.rx, got, FI_MSG | FI_RECV);
}

TEST(short_buffers_for_addresses_are_told_the_length, .alone = true) {
    struct node n = NODE(.caps = FI_MSG);
    OK(fi_enable(n.ep));
    struct name name = name_of(n.ep), cut = {.len = 4};
    CHECK(name.len <= FI_NAME_MAX);
    EQUAL(fi_getname(&n.ep->fid, cut.bytes, &cut.len), -FI_ETOOSMALL);
    CHECK(cut.len == name.len && is_blank(cut.bytes + 4, 60));
    cut.len = 0;
    EQUAL(fi_getname(&n.ep->fid, NULL, &cut.len), -FI_ETOOSMALL);
    EQUAL(cut.len, name.len);

    cut = (struct name){.len = 4};
    OK(fi_av_lookup(n.av, insert(n.av, name), cut.bytes, &cut.len));
    CHECK(cut.len == name.len && !memcmp(cut.bytes, name.bytes, 4) && is_blank(cut.bytes + 4, 60));

    char text[256], start[16] = {0};
    size_t len = sizeof text, short_len = 8;
    CHECK(fi_av_straddr(n.av, name.bytes, text, &len) == text);
    EQUAL(len, strlen(text) + 1);
    fi_av_straddr(n.av, name.bytes, start, &short_len);
    EQUAL(short_len, len);
    CHECK(!memcmp(start, text, 7) && is_blank(start + 7, 9));
}

TEST(a_bad_address_fails_alone) {
    struct node n = NODE(.caps = FI_MSG);
    OK(fi_enable(n.ep));
    struct name name = swap_names(n.ep);
    char *names = blank(2 * name.len);
    memcpy(names + name.len, name.bytes, name.len);
    fi_addr_t peers[2];
    int errors[2] = {0, 1};
    uint64_t flags = SOCKETS("has no FI_SYNC_ERR") ? 0 : FI_SYNC_ERR;
    EQUAL(fi_av_insert(n.av, names, 2, peers, flags, errors), 1);
    CHECK(peers[0] == FI_ADDR_NOTAVAIL && (!flags || (errors[0] != 0 && errors[1] == 0)));
    n.peer = peers[1];
    greet(&n);
}
