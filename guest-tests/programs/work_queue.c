/* Makes a receive work queue ready, and destroys it. */
#include "tags.h"

int main(void)
{
	card_open();

	struct ibv_wq_init_attr init = {
		.wq_type = IBV_WQT_RQ,
		.max_wr = 8,
		.max_sge = 1,
		.pd = card.pd,
		.cq = card.received,
	};
	struct ibv_wq *wq = need(ibv_create_wq(card.context, &init), "ibv_create_wq");
	struct ibv_wq_attr ready = { .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY };
	struct ibv_rwq_ind_table_init_attr entries = { .ind_tbl = &wq };
	struct ibv_rwq_ind_table *table = ibv_create_rwq_ind_table(card.context, &entries);
	uint8_t key[40] = { 0 };
	struct ibv_qp_init_attr_ex rss = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = card.pd,
		.rwq_ind_tbl = need(table, "ibv_create_rwq_ind_table"),
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, 0 },
	};
	struct ibv_qp *qp = need(ibv_create_qp_ex(card.context, &rss), "ibv_create_qp_ex");
	struct ibv_qp_attr on_port = { .qp_state = IBV_QPS_INIT, .port_num = IB_PORT };

	/* The card hears of a work queue only once a QP has given it a port. */
	check(ibv_modify_wq(wq, &ready), "ibv_modify_wq");
	check(ibv_modify_qp(qp, &on_port, IBV_QP_STATE | IBV_QP_PORT), "ibv_modify_qp");
	check(ibv_destroy_qp(qp), "ibv_destroy_qp");
	check(ibv_destroy_rwq_ind_table(table), "ibv_destroy_rwq_ind_table");
	check(ibv_destroy_wq(wq), "ibv_destroy_wq");
	return 0;
}
