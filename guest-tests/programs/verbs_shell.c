/*
 * Connects an RC QP, and prints its number. Then each line of input names a verb, and gets one line of
 * answer: what the driver said, or nothing if all went well.
 * Usage: verbs_shell [SERVER]
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "link.h"

/* Of three packets or more. Each message has a slot of its own. */
#define SIZE 10000
#define SLOTS 16
/* Seconds that only a hang takes. */
#define PATIENCE 120
#define RECEIVE (1ull << 32)

static struct link rc;
static struct region region;
static struct ibv_srq *srq;
static uint32_t sent, posted;

static void report(int error)
{
	if (error)
		printf("%s", strerror(error));
}

static uint8_t *slot(uint32_t number)
{
	return region.bytes + number % SLOTS * SIZE;
}

static uint8_t pattern(uint32_t number, int offset)
{
	return number + offset % 251;
}

static void post(enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { (uintptr_t)slot(sent), SIZE, region.mr->lkey };
	struct ibv_send_wr *refused, request = {
		.wr_id = sent,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.imm_data = htobe32(sent),
		.wr.rdma = { .remote_addr = region.peer_address, .rkey = region.peer_key },
	};

	for (int offset = 0; offset < SIZE; offset++)
		slot(sent)[offset] = pattern(sent, offset);
	report(ibv_post_send(rc.qp, &request, &refused));
	sent++;
}

static void post_send(void)
{
	post(IBV_WR_SEND_WITH_IMM);
}

static void post_write(void)
{
	post(IBV_WR_RDMA_WRITE);
}

static void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)slot(posted), SIZE, region.mr->lkey };
	struct ibv_recv_wr *refused, request = { RECEIVE | posted++, NULL, &sge, 1 };

	report(ibv_post_recv(rc.qp, &request, &refused));
}

/* A good receive mentions only what differs from the message that was sent. */
static bool try_poll(void)
{
	struct ibv_wc wc;
	int found = ibv_poll_cq(rc.cq, 1, &wc), wrong = 0;

	if (found < 0)
		errx(1, "ibv_poll_cq failed");
	if (!found)
		return false;

	uint32_t number = wc.wr_id;

	printf("%s %u", wc.wr_id & RECEIVE ? "receive" : "send", number);
	if (wc.status != IBV_WC_SUCCESS) {
		printf(": %s", ibv_wc_status_str(wc.status));
	} else if (wc.wr_id & RECEIVE) {
		for (int offset = 0; offset < SIZE; offset++)
			wrong += __builtin_popcount(slot(number)[offset] ^ pattern(number, offset));
		if (wrong)
			printf(", wrong bits %d", wrong);
		if (wc.byte_len != SIZE)
			printf(", length %u", wc.byte_len);
		if (be32toh(wc.imm_data) != number)
			printf(", immediate %u", be32toh(wc.imm_data));
	}
	return true;
}

static void peek(void)
{
	if (!try_poll())
		printf("empty");
}

static void poll_cq(void)
{
	while (!try_poll())
		usleep(1000);
}

static void get_event(void)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(rc.context, &event))
		err(1, "ibv_get_async_event");
	printf("%s", ibv_event_type_str(event.event_type));
	ibv_ack_async_event(&event);
}

static void query_qp(void)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	int error = ibv_query_qp(rc.qp, &attr, IBV_QP_STATE, &init);

	printf("%s", error ? strerror(error) : names[attr.qp_state]);
}

static void modify_to_error(void)
{
	report(ibv_modify_qp(rc.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}

static void create_cq(void)
{
	report(ibv_create_cq(rc.context, 1, NULL, NULL, 0) ? 0 : errno);
}

static void create_srq(void)
{
	srq = ibv_create_srq(rc.pd, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } });
	report(srq ? 0 : errno);
}

static void query_srq(void)
{
	report(ibv_query_srq(srq, &(struct ibv_srq_attr){ 0 }));
}

static void barrier(void)
{
	/* The peer has a limit of its own. */
	alarm(0);
	link_barrier(&rc);
}

static const struct {
	const char *name;
	void (*run)(void);
} verbs[] = {
	{ "send", post_send },	      { "write_rdma", post_write }, { "receive", post_receive },
	{ "peek", peek },	      { "poll", poll_cq },	    { "event", get_event },
	{ "query_qp", query_qp },     { "create_cq", create_cq },   { "modify_to_error", modify_to_error },
	{ "create_srq", create_srq }, { "query_srq", query_srq },   { "barrier", barrier },
	{ NULL, NULL },
};

int main(int argc, char **argv)
{
	char name[32];

	setlinebuf(stdout);
	rc = link_open(argc > 1 ? argv[1] : NULL);
	region = link_share(&rc, SLOTS * SIZE);
	printf("%u\n", rc.qp->qp_num);
	while (scanf("%31s", name) == 1) {
		int index = 0;

		while (strcmp(verbs[index].name, name))
			if (!verbs[++index].name)
				errx(1, "there is no verb %s", name);
		alarm(PATIENCE);
		verbs[index].run();
		alarm(0);
		putchar('\n');
	}
	return 0;
}
