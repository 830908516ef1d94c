/*
 * On a VF, tries to use what is another function's. Prints how each attempt ended.
 * Usage: trespass local|remote QPN CQN KEY ADDRESS [SERVER], where the server is the VF
 */
#include <endian.h>
#include <err.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link.h"

#define CQ_DOORBELL 0x20
#define REQUEST_NOTIFICATION (2 << 24)

static void ring_mlx5(const struct link *link, uint32_t qpn, uint32_t cqn)
{
	struct mlx5dv_qp qp = { 0 };
	struct mlx5dv_cq cq = { 0 };
	struct mlx5dv_obj objects = { .qp = { link->qp, &qp }, .cq = { link->cq, &cq } };

	if (mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ))
		errx(1, "mlx5dv_init_obj failed");
	*(volatile uint64_t *)qp.bf.reg = htobe64(qpn << 8);
	*(volatile uint64_t *)(cq.cq_uar + CQ_DOORBELL) = htobe64(cqn);
}

static void ring_mlx4(const struct link *link, uint32_t qpn, uint32_t cqn)
{
	struct mlx4dv_qp qp = { 0 };
	struct mlx4dv_cq cq = { .comp_mask = MLX4DV_CQ_MASK_UAR };
	struct mlx4dv_obj objects = { .qp = { link->qp, &qp }, .cq = { link->cq, &cq } };

	if (mlx4dv_init_obj(&objects, MLX4DV_OBJ_QP | MLX4DV_OBJ_CQ))
		errx(1, "mlx4dv_init_obj failed");
	*(volatile uint32_t *)qp.sdb = htobe32(qpn << 8);
	*(volatile uint64_t *)(cq.cq_uar + CQ_DOORBELL) =
		htobe64((uint64_t)(REQUEST_NOTIFICATION | cqn) << 32);
}

int main(int argc, char **argv)
{
	if (argc < 6)
		errx(2, "usage: trespass local|remote QPN CQN KEY ADDRESS [SERVER]");

	bool is_local = !strcmp(argv[1], "local");
	uint32_t key = strtoul(argv[4], NULL, 0);
	uint64_t address = strtoull(argv[5], NULL, 0);
	struct link link = link_open(argc > 6 ? argv[6] : NULL);
	struct region region = link_share(&link, 8);
	struct ibv_sge sge = { (uintptr_t)region.bytes, 8, region.mr->lkey };
	enum ibv_wr_opcode opcode = is_local ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;

	if (link.is_client != is_local) {
		printf("own: %s\n", ibv_wc_status_str(link_rdma(&link, opcode, &region, 0, &sge, 1)));
		if (is_local) {
			(mlx5dv_is_supported(link.context->device) ? ring_mlx5 : ring_mlx4)(
				&link, strtoul(argv[2], NULL, 0), strtoul(argv[3], NULL, 0));
			sge.addr = address;
			sge.lkey = key;
		} else {
			region.peer_address = address;
			region.peer_key = key;
		}
		printf("theirs: %s\n", ibv_wc_status_str(link_rdma(&link, opcode, &region, 0, &sge, 1)));
	}
	link_barrier(&link);
	return 0;
}
