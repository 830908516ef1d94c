/* QPs on port 1 whose messages are one number, a tag. Every failure ends the program. */
#ifndef TAGS_H
#define TAGS_H

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#define IB_PORT 1
#define QKEY 0x11223344
#define MULTICAST_QPN 0xffffff
/* Sent last. It takes the same path as what came before, so what has not arrived by then never will. */
#define MARKER 0xffffffffu
/* Only a lost marker takes this long. */
#define PATIENCE_SECONDS 300

static struct {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *sent, *received;
	struct ibv_sge scratch;
	uint16_t lid;
} card;

static inline void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

/* For the verbs that return an error number. */
static inline void check(int error, const char *what)
{
	errno = error;
	if (error)
		err(1, "%s", what);
}

static inline void card_open(void)
{
	static uint8_t scratch[sizeof(struct ibv_grh)];
	struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_port_attr port;

	alarm(PATIENCE_SECONDS);
	card.context = need(ibv_open_device(need(devices[0], "no device")), "ibv_open_device");
	ibv_free_device_list(devices);
	card.pd = need(ibv_alloc_pd(card.context), "ibv_alloc_pd");
	card.sent = need(ibv_create_cq(card.context, 1023, NULL, NULL, 0), "ibv_create_cq");
	card.received = need(ibv_create_cq(card.context, 1023, NULL, NULL, 0), "ibv_create_cq");
	check(ibv_query_port(card.context, IB_PORT, &port), "ibv_query_port");
	card.lid = port.lid;

	struct ibv_mr *mr = need(
		ibv_reg_mr(card.pd, scratch, sizeof(scratch), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
	card.scratch = (struct ibv_sge){ (uintptr_t)scratch, sizeof(scratch), mr->lkey };
}

static inline void post_receive(struct ibv_qp *qp)
{
	struct ibv_recv_wr *refused,
		request = { .wr_id = (uintptr_t)qp, .sg_list = &card.scratch, .num_sge = 1 };

	check(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
}

/* A QP in INIT with depth receives posted. name comes back with each tag that it receives. */
static inline struct ibv_qp *qp_create(enum ibv_qp_type type, uintptr_t name, int pkey_index,
				       uint32_t flags, uint32_t depth)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = type,
		.qp_context = (void *)name,
		.send_cq = card.sent,
		.recv_cq = card.received,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = card.pd,
		.create_flags = flags,
	};
	struct ibv_qp *qp = need(ibv_create_qp_ex(card.context, &init), "ibv_create_qp_ex");
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = IB_PORT, .pkey_index = pkey_index, .qkey = QKEY
	};

	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				    (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)),
	      "modify to INIT");
	while (depth--)
		post_receive(qp);
	return qp;
}

static inline struct ibv_qp *ud_create(uintptr_t name, int pkey_index, uint32_t flags, uint32_t depth)
{
	struct ibv_qp *qp = qp_create(IBV_QPT_UD, name, pkey_index, flags, depth);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };

	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE), "modify to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), "modify to RTS");
	return qp;
}

/* Does not spin, since the guests share the host's cores with the fabric. */
static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int found;

	while (!(found = ibv_poll_cq(cq, 1, &completion)))
		usleep(500);
	if (found < 0)
		errx(1, "ibv_poll_cq failed");
	return completion;
}

static inline struct ibv_wc next_success(struct ibv_cq *cq)
{
	struct ibv_wc completion = next_completion(cq);

	if (completion.status)
		errx(1, "a request failed: %s", ibv_wc_status_str(completion.status));
	return completion;
}

/* to and qpn are for UD. The completion's wr_id is the tag. */
static inline void post_tag(struct ibv_qp *qp, struct ibv_ah *to, uint32_t qpn, uint32_t tag)
{
	struct ibv_send_wr *refused, request = {
		.wr_id = tag,
		.opcode = IBV_WR_SEND_WITH_IMM,
		.imm_data = tag,
		.wr.ud = { .ah = to, .remote_qpn = qpn, .remote_qkey = QKEY },
	};

	check(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

/* mgid is NULL for unicast. */
static inline struct ibv_ah *address(uint16_t lid, const union ibv_gid *mgid)
{
	struct ibv_ah_attr attr = { .dlid = lid, .port_num = IB_PORT, .is_global = mgid != NULL };

	if (mgid)
		attr.grh.dgid = *mgid;
	return need(ibv_create_ah(card.pd, &attr), "ibv_create_ah");
}

/* Returns when the datagram has left. */
static inline void send_tag(struct ibv_qp *qp, struct ibv_ah *to, uint32_t qpn, uint32_t tag)
{
	post_tag(qp, to, qpn, tag);
	next_success(card.sent);
}

/* The next tag that any QP receives, and that QP's name. */
static inline uint32_t receive_tag(unsigned *name)
{
	struct ibv_wc completion = next_success(card.received);
	struct ibv_qp *qp = (struct ibv_qp *)(uintptr_t)completion.wr_id;

	post_receive(qp);
	*name = (uintptr_t)qp->qp_context;
	return completion.imm_data;
}

#endif
