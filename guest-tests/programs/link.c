#include "link.h"

#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define TCP_PORT "18515"
#define IB_PORT 1
#define PAGE 4096
#define QUEUE_DEPTH 16
/* Near the end of the 24 bits, so that every test crosses the wrap. */
#define FIRST_PSN 0xffff00
#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

/* For the verbs that return an error number. */
static void check(int error, const char *what)
{
	errno = error;
	if (error)
		err(1, "%s", what);
}

static int open_socket(const char *server)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_flags = AI_PASSIVE }, *address;
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (getaddrinfo(server, TCP_PORT, &hints, &address))
		errx(1, "cannot resolve the server's name");
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "socket");
	if (server) {
		if (connect(fd, address->ai_addr, address->ai_addrlen))
			err(1, "connect");
	} else {
		int listener = fd;

		if (bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 1) ||
		    (fd = accept(listener, NULL, NULL)) < 0)
			err(1, "listen");
		close(listener);
	}
	freeaddrinfo(address);
	return fd;
}

uint64_t link_swap(const struct link *link, uint64_t value)
{
	if (send(link->socket, &value, sizeof(value), MSG_NOSIGNAL) != sizeof(value) ||
	    recv(link->socket, &value, sizeof(value), MSG_WAITALL) != sizeof(value))
		errx(1, "the peer has gone");
	return value;
}

/* Addresses the peer by the GID of its IPv4 address, in the newest RoCE version that the port has. */
static void route_by_gid(const struct link *link, int gids, struct ibv_ah_attr *path)
{
	struct ibv_gid_entry entry, best = { .gid_type = IBV_GID_TYPE_IB };

	for (int index = 0; index < gids; index++)
		if (!ibv_query_gid_ex(link->context, IB_PORT, index, &entry, 0) &&
		    IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entry.gid) && entry.gid_type > best.gid_type)
			best = entry;
	if (best.gid_type == IBV_GID_TYPE_IB)
		errx(1, "the port has no GID for an IPv4 address");
	path->is_global = 1;
	path->grh.sgid_index = best.gid_index;
	path->grh.hop_limit = 64;
	path->grh.dgid.global.interface_id = link_swap(link, best.gid.global.interface_id);
}

static void connect_qp(const struct link *link)
{
	struct ibv_port_attr port;

	check(ibv_query_port(link->context, IB_PORT, &port), "ibv_query_port");
	/* A ConnectX-5's VF shares its LID, and is known by its GID. */
	int needs_grh = port.flags & IBV_QPF_GRH_REQUIRED;
	uint16_t peer_lid = link_swap(link, port.lid);
	enum ibv_mtu peer_mtu = link_swap(link, port.active_mtu);
	uint32_t peer_qpn = link_swap(link, link->qp->qp_num);
	struct ibv_qp_attr attr = {
		.port_num = IB_PORT,
		.qp_access_flags = ACCESS,
		.path_mtu = port.active_mtu,
		.ah_attr = { .dlid = peer_lid, .port_num = IB_PORT },
		.dest_qp_num = peer_qpn,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = 4,
		.max_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 13,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		route_by_gid(link, port.gid_tbl_len, &attr.ah_attr);
		attr.path_mtu = MIN(port.active_mtu, peer_mtu);
		/* The peer may be Soft-RoCE on an emulated CPU, which is slow to answer. */
		attr.timeout = 16;
	} else if (needs_grh | link_swap(link, needs_grh)) {
		union ibv_gid gid;

		check(ibv_query_gid(link->context, IB_PORT, 0, &gid), "ibv_query_gid");
		gid.global.interface_id = link_swap(link, gid.global.interface_id);
		attr.ah_attr.is_global = 1;
		attr.ah_attr.grh = (struct ibv_global_route){ .dgid = gid, .hop_limit = 1 };
	}
	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(link->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "modify to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(link->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
	      "modify to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(link->qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
	      "modify to RTS");
}

struct link link_open(const char *server)
{
	struct link link = { .is_client = server != NULL };
	struct ibv_device **devices = need(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_device **device = devices;
	const char *name = getenv("DEVICE");

	while (*device && name && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!*device)
		errx(1, "there is no RDMA device");
	link.context = need(ibv_open_device(*device), "ibv_open_device");
	ibv_free_device_list(devices);
	link.pd = need(ibv_alloc_pd(link.context), "ibv_alloc_pd");
	link.cq = need(ibv_create_cq(link.context, 2 * QUEUE_DEPTH, NULL, NULL, 0), "ibv_create_cq");

	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = link.cq,
		.recv_cq = link.cq,
		.cap = { .max_send_wr = QUEUE_DEPTH,
			 .max_recv_wr = QUEUE_DEPTH,
			 .max_send_sge = LINK_MAX_SGE,
			 .max_recv_sge = LINK_MAX_SGE },
	};
	link.qp = need(ibv_create_qp(link.pd, &init), "ibv_create_qp");
	link.socket = open_socket(server);
	connect_qp(&link);
	link_barrier(&link);
	return link;
}

static uint8_t *map_scattered(size_t size)
{
	size_t pages = size / PAGE + 1;
	uint8_t *bytes = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED || madvise(bytes, pages * PAGE, MADV_NOHUGEPAGE))
		err(1, "mmap");
	/* Pages get their frames in the order of first touch: a random half now, the rest later. */
	for (size_t page = 0; page < pages; page++)
		if (rand() % 2)
			bytes[page * PAGE] = 1;
	return bytes;
}

static struct region share(const struct link *link, uint8_t *bytes, size_t size, int access)
{
	struct region region = { .bytes = bytes };

	region.mr = need(ibv_reg_mr(link->pd, bytes, size, access), "ibv_reg_mr");
	region.peer_address = link_swap(link, (uintptr_t)bytes);
	region.peer_key = link_swap(link, region.mr->rkey);
	return region;
}

struct region link_share(const struct link *link, size_t size)
{
	size_t skew = link->is_client ? 1021 : 3;

	return share(link, map_scattered(size + skew) + skew, size, ACCESS);
}

struct region link_share_on_demand(const struct link *link, uint8_t *bytes, size_t size)
{
	return share(link, bytes, size, ACCESS | IBV_ACCESS_ON_DEMAND);
}

void link_barrier(const struct link *link)
{
	link_swap(link, 0);
}

enum ibv_wc_status link_rdma(const struct link *link, enum ibv_wr_opcode opcode,
			     const struct region *region, size_t offset, struct ibv_sge *list,
			     int count)
{
	struct ibv_send_wr *refused, request = {
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = list,
		.num_sge = count,
		.wr.rdma = { .remote_addr = region->peer_address + offset, .rkey = region->peer_key },
	};
	struct ibv_wc completion;
	int found;

	check(ibv_post_send(link->qp, &request, &refused), "ibv_post_send");
	while (!(found = ibv_poll_cq(link->cq, 1, &completion)))
		usleep(200);
	if (found < 0)
		errx(1, "ibv_poll_cq failed");
	return completion.status;
}
