/* Usage: base_version LID VERSION
 * Asks a port's performance agent for its ClassPortInfo, in a MAD with that base version, and
 * prints "answered" or "unanswered". */

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { PERFORMANCE_CLASS = 4, GET = 1, CLASS_PORT_INFO = 1, QP1_QKEY = 0x80010000 };

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: base_version LID VERSION");

	struct ib_user_mad_reg_req agent = {
		.qpn = 1,
		.mgmt_class = PERFORMANCE_CLASS,
		.mgmt_class_version = 1,
	};
	int umad = open("/dev/infiniband/umad0", O_RDWR);
	if (umad < 0 || ioctl(umad, IB_USER_MAD_ENABLE_PKEY) ||
	    ioctl(umad, IB_USER_MAD_REGISTER_AGENT, &agent))
		err(1, "umad0");

	struct {
		struct ib_user_mad_hdr header;
		unsigned char mad[256];
	} packet = {
		.header = {
			.id = agent.id,
			.timeout_ms = 5000,
			.qpn = htonl(1),
			.qkey = htonl(QP1_QKEY),
			.lid = htons(strtoul(argv[1], NULL, 0)),
		},
		.mad = { strtoul(argv[2], NULL, 0), PERFORMANCE_CLASS, 1, GET, [17] = CLASS_PORT_INFO },
	};
	if (write(umad, &packet, sizeof(packet)) < 0 || read(umad, &packet, sizeof(packet)) < 0)
		err(1, "umad0");
	puts(packet.header.status ? "unanswered" : "answered");
	return 0;
}
