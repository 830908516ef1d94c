/*
 * The client writes to the server's region, and again when the server has deregistered it.
 * Usage: use_after_unmap [SERVER]
 */
#include <err.h>
#include <stdio.h>

#include "link.h"

int main(int argc, char **argv)
{
	struct link link = link_open(argc > 1 ? argv[1] : NULL);
	struct region region = link_share(&link, 8);
	struct ibv_sge sge = { (uintptr_t)region.bytes, 8, region.mr->lkey };

	for (int round = 1; round <= 2; round++) {
		if (link.is_client) {
			region.bytes[0] = round;
			puts(ibv_wc_status_str(link_rdma(&link, IBV_WR_RDMA_WRITE, &region, 0, &sge, 1)));
		}
		link_barrier(&link);
		if (!link.is_client && round == 1 && ibv_dereg_mr(region.mr))
			errx(1, "ibv_dereg_mr failed");
		link_barrier(&link);
	}
	if (!link.is_client)
		printf("QP %#x has the data of write %d\n", link.qp->qp_num, region.bytes[0]);
	return 0;
}
