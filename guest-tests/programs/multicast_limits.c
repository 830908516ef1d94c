/* Fills one card's steering table, and checks through loopback who gets each group's packets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tags.h"

/* More than the driver's 4096 hash buckets, so there are chains whatever the hash is. */
#define GROUPS 4200
#define OWNERS 3
#define NOBODY OWNERS
#define BATCH 100
/* No switch has a tree for it. The card steers by MGID alone. */
#define MLID 0xc800

static struct ibv_qp *sender;
static struct ibv_ah *self;

static struct group {
	union ibv_gid mgid;
	struct ibv_ah *address;
	unsigned owner, received;
} groups[GROUPS];
static struct ibv_qp *owners[OWNERS];

static void group_init(struct group *group)
{
	for (int byte = 0; byte < 16; byte++)
		group->mgid.raw[byte] = byte > 1 ? rand() : byte ? 0x12 : 0xff;
	group->address = address(MLID, &group->mgid);
	group->owner = NOBODY;
}

static void hand_over(struct group *group, unsigned owner)
{
	if (group->owner != NOBODY)
		check(ibv_detach_mcast(owners[group->owner], &group->mgid, MLID), "ibv_detach_mcast");
	group->owner = owner;
	if (owner != NOBODY)
		check(ibv_attach_mcast(owners[owner], &group->mgid, MLID), "ibv_attach_mcast");
}

static void check_groups(const char *when)
{
	unsigned receiver, delivered = 0;
	uint32_t tag;

	for (int first = 0; first < GROUPS; first += BATCH) {
		for (int group = first; group < first + BATCH; group++)
			post_tag(sender, groups[group].address, MULTICAST_QPN, group);
		post_tag(sender, self, sender->qp_num, MARKER);
		for (int sent = 0; sent <= BATCH; sent++)
			next_success(card.sent);
		for (; (tag = receive_tag(&receiver)) != MARKER; groups[tag].received++)
			if (groups[tag].owner != receiver)
				errx(1, "%s: QP %u got a packet of group %u", when, receiver, tag);
	}
	for (struct group *group = groups; group < groups + GROUPS; group++) {
		if (group->received != (group->owner != NOBODY))
			errx(1, "%s: group %td delivered %u packets", when, group - groups, group->received);
		delivered += group->received;
		group->received = 0;
	}
	printf("%s: %u delivered\n", when, delivered);
}

static void many_groups(void)
{
	for (int owner = 0; owner < OWNERS; owner++)
		owners[owner] = ud_create(owner, 0, 0, 2 * BATCH);
	for (int group = 0; group < GROUPS; group++) {
		group_init(&groups[group]);
		hand_over(&groups[group], group % OWNERS);
	}
	check_groups("all attached");
	/* The MGIDs are random, so these are heads, middles and tails of chains. */
	for (int group = 0; group < GROUPS; group += 2)
		hand_over(&groups[group], NOBODY);
	check_groups("half detached");
	/* These take overflow entries that still hold their old members. */
	for (int group = 0; group < GROUPS; group += 4)
		hand_over(&groups[group], (group + 1) % OWNERS);
	check_groups("some moved");
	for (int group = 0; group < GROUPS; group++)
		hand_over(&groups[group], NOBODY);
	check_groups("all detached");
}

static void check_members(const struct group *group, unsigned qps, unsigned outsider)
{
	unsigned *received = need(calloc(qps, sizeof(*received)), "calloc"), receiver;

	send_tag(sender, group->address, MULTICAST_QPN, 0);
	send_tag(sender, self, sender->qp_num, MARKER);
	while (receive_tag(&receiver) != MARKER)
		received[receiver]++;
	for (unsigned qp = 0; qp < qps; qp++)
		if (received[qp] != (qp != outsider))
			errx(1, "QP %u got %u packets, with QP %u outside", qp, received[qp], outsider);
	free(received);
}

static void full_group(void)
{
	struct ibv_device_attr device;
	struct group group;

	check(ibv_query_device(card.context, &device), "ibv_query_device");
	unsigned limit = device.max_mcast_qp_attach, leaver = limit / 2;
	struct ibv_qp *qps[limit + 1];

	group_init(&group);
	for (unsigned qp = 0; qp <= limit; qp++)
		qps[qp] = ud_create(qp, 0, 0, 2);
	for (unsigned qp = 0; qp < limit; qp++)
		check(ibv_attach_mcast(qps[qp], &group.mgid, MLID), "ibv_attach_mcast");
	printf("member %u: %s\n", limit + 1, strerror(ibv_attach_mcast(qps[limit], &group.mgid, MLID)));
	check_members(&group, limit + 1, limit);
	check(ibv_detach_mcast(qps[leaver], &group.mgid, MLID), "ibv_detach_mcast");
	check(ibv_attach_mcast(qps[limit], &group.mgid, MLID), "attaching in a leaver's place");
	check_members(&group, limit + 1, leaver);
}

int main(int argc, char **argv)
{
	card_open();
	sender = ud_create(NOBODY, 0, 0, 2 * BATCH);
	self = address(card.lid, NULL);
	if (argc == 2 && !strcmp(argv[1], "many-groups"))
		many_groups();
	else if (argc == 2 && !strcmp(argv[1], "full-group"))
		full_group();
	else
		errx(2, "usage: multicast_limits many-groups|full-group");
}
