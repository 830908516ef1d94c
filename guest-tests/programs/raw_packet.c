/* Raw packet QPs and flow rules, between the two Ethernet ports of one card. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tags.h"

#define RECEIVES 8

struct frame {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
	uint8_t data[1001];
} __attribute__((packed));

struct endpoint {
	struct ibv_qp *qp;
	struct ibv_cq *received;
	uint32_t lkey;
	uint8_t port;
	struct frame sent, inbox[RECEIVES];
};

static const uint8_t unicast[ETH_ALEN] = { 2, 0, 0, 0, 0, 0x77 };
static const uint8_t group[ETH_ALEN] = { 1, 0, 0x5e, 0x7f, 0, 0x77 };

static struct endpoint *endpoint(uint8_t port, uint32_t flags)
{
	struct endpoint *end = need(calloc(1, sizeof(*end)), "calloc");
	struct ibv_mr *mr = ibv_reg_mr(card.pd, end, sizeof(*end), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = card.sent,
		.recv_cq = need(ibv_create_cq(card.context, RECEIVES, NULL, NULL, 0), "ibv_create_cq"),
		.cap = { 1, RECEIVES, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = card.pd,
		.create_flags = flags,
	};
	struct ibv_qp_attr attr = { .port_num = port };

	end->lkey = ((struct ibv_mr *)need(mr, "ibv_reg_mr"))->lkey;
	end->qp = need(ibv_create_qp_ex(card.context, &init), "ibv_create_qp_ex");
	end->received = init.recv_cq;
	end->port = port;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++) {
		int mask = attr.qp_state == IBV_QPS_INIT ? IBV_QP_PORT : 0;

		check(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
	}
	for (int slot = 0; slot < RECEIVES; slot++) {
		struct ibv_sge sge = { (uintptr_t)&end->inbox[slot], sizeof(struct frame), end->lkey };
		struct ibv_recv_wr wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *bad;

		check(ibv_post_recv(end->qp, &wr, &bad), "ibv_post_recv");
	}
	return end;
}

static struct ibv_flow *steer(const struct endpoint *end, const uint8_t *mac, uint16_t udp_port)
{
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth eth;
		struct ibv_flow_spec_ipv4 ip;
		struct ibv_flow_spec_tcp_udp udp;
	} rule = {
		.attr = { .size = sizeof(rule), .num_of_specs = 3, .port = end->port },
		.eth = { .type = IBV_FLOW_SPEC_ETH, .size = sizeof(rule.eth) },
		.ip = { .type = IBV_FLOW_SPEC_IPV4, .size = sizeof(rule.ip) },
		.udp = { IBV_FLOW_SPEC_UDP, sizeof(rule.udp), { htons(udp_port), 0 }, { 0xffff, 0 } },
	};

	memcpy(rule.eth.val.dst_mac, mac, ETH_ALEN);
	memset(rule.eth.mask.dst_mac, 0xff, ETH_ALEN);
	return need(ibv_create_flow(end->qp, &rule.attr), "ibv_create_flow");
}

/* The card fills in the checksums. Its receivers have the frame before the send completes. */
static void send_frame(struct endpoint *end, const uint8_t *mac, uint16_t udp_port)
{
	struct frame *frame = &end->sent;
	struct ibv_sge sge = { (uintptr_t)frame, sizeof(*frame), end->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM,
	};

	*frame = (struct frame){
		.eth = { .h_source = { 2, 0, 0, 0, 0, 0x66 }, .h_proto = htons(ETH_P_IP) },
		.ip = { .version = 4, .ihl = 5, .ttl = 1, .protocol = IPPROTO_UDP },
		.udp.dest = htons(udp_port),
	};
	frame->ip.tot_len = htons(sizeof(*frame) - ETH_HLEN);
	frame->udp.len = htons(sizeof(frame->udp) + sizeof(frame->data));
	memcpy(frame->eth.h_dest, mac, ETH_ALEN);
	for (size_t at = 0; at < sizeof(frame->data); at++)
		frame->data[at] = rand();
	check(ibv_post_send(end->qp, &wr, &bad), "ibv_post_send");
	next_success(card.sent);
}

static void expect(const char *what, const struct endpoint *end, const struct endpoint *from, int want)
{
	struct ibv_wc wc[RECEIVES];
	int got = ibv_poll_cq(end->received, RECEIVES, wc);

	if (got != want)
		errx(1, "%s: %d frames came, not %d", what, got, want);
	if (got && (wc->status || wc->byte_len != sizeof(struct frame) || !(wc->wc_flags & IBV_WC_IP_CSUM_OK) ||
		    memcmp(end->inbox[wc->wr_id].data, from->sent.data, sizeof(from->sent.data))))
		errx(1, "%s: the frame is damaged", what);
}

int main(void)
{
	struct endpoint *plain, *blocked, *far;
	struct ibv_flow *flow;

	card_open();
	plain = endpoint(1, 0);
	blocked = endpoint(1, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
	far = endpoint(2, 0);

	flow = steer(far, unicast, 5000);
	send_frame(plain, unicast, 5000);
	expect("the rule's port", far, plain, 1);
	send_frame(plain, unicast, 5001);
	expect("another port", far, plain, 0);
	check(ibv_destroy_flow(flow), "ibv_destroy_flow");
	send_frame(plain, unicast, 5000);
	expect("no rule", far, plain, 0);

	steer(plain, group, 5000);
	steer(blocked, group, 5000);
	steer(far, group, 5000);
	for (int blocks = 0; blocks < 2; blocks++) {
		struct endpoint *sender = blocks ? blocked : plain;

		send_frame(sender, group, 5000);
		expect("the plain member", plain, sender, 1);
		expect("the member that blocks loopback", blocked, sender, !blocks);
		expect("the member on the other port", far, sender, 1);
	}
	puts("every frame went where it should");
	return 0;
}
