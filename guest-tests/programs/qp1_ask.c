/*
 * Sends a Get that nobody serves, which the peer's kernel refuses. Prints the answer's P_Key index.
 * Usage: qp1_ask LID PKEY_INDEX
 */
#include <stdio.h>

#include "qp1.h"

/* One of the few classes that a master forwards for its VFs. */
#define DEVICE_MANAGEMENT 6
#define GET 1

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: qp1_ask LID PKEY_INDEX");

	struct agent agent = agent_open(DEVICE_MANAGEMENT, 1, 0);
	struct mad mad = {
		.address = { .pkey_index = atoi(argv[2]), .timeout_ms = 120000 },
		.method = GET,
		.attribute = htobe16(1),
	};

	agent_send(&agent, strtol(argv[1], NULL, 0), mad);
	if (read(agent.fd, &mad, sizeof(mad)) < 0 || mad.address.status)
		errx(1, "no answer came");
	printf("%u\n", mad.address.pkey_index);
	return 0;
}
