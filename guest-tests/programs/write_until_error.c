/*
 * The client writes to the server until a write fails, and prints that completion's status.
 * Usage: write_until_error [SERVER]
 */
#include <err.h>
#include <stdio.h>

#include "link.h"

#define SIZE (1 << 20)

int main(int argc, char **argv)
{
	struct link link = link_open(argc > 1 ? argv[1] : NULL);
	struct region region = link_share(&link, SIZE);
	struct ibv_sge whole = { (uintptr_t)region.bytes, SIZE, region.mr->lkey };
	enum ibv_wc_status status;

	if (!link.is_client) {
		/* The client never comes, so this waits for its end. */
		link_barrier(&link);
		return 0;
	}
	status = link_rdma(&link, IBV_WR_RDMA_WRITE, &region, 0, &whole, 1);
	if (status != IBV_WC_SUCCESS)
		errx(1, "the first write failed: %s", ibv_wc_status_str(status));
	puts("writing");
	fflush(stdout);

	while (status == IBV_WC_SUCCESS)
		status = link_rdma(&link, IBV_WR_RDMA_WRITE, &region, 0, &whole, 1);
	puts(ibv_wc_status_str(status));
	return 0;
}
