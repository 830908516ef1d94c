/* One process on every node, in step over the management network. Every failure ends the program. */
#ifndef TEAM_H
#define TEAM_H

#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define TEAM_SIZE 3

static int team_node;
/* Node 0 has a socket for each of the others, and they have one for it. */
static int team_sockets[TEAM_SIZE];

static inline int team_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "socket");
	return fd;
}

static inline void team_send(int fd, const void *bytes, size_t size)
{
	if (send(fd, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
		errx(1, "a peer has gone");
}

static inline void team_receive(int fd, void *bytes, size_t size)
{
	if (recv(fd, bytes, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "a peer has gone");
}

static inline void team_join(void)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_flags = AI_PASSIVE }, *address;
	int fd = team_socket();

	team_node = atoi(getenv("HCASIM_NODE"));
	if (getaddrinfo(team_node ? "node0" : NULL, "18516", &hints, &address))
		errx(1, "cannot resolve node0");
	if (team_node) {
		for (; connect(fd, address->ai_addr, address->ai_addrlen); usleep(50000))
			if (errno != ECONNREFUSED)
				err(1, "connect");
		team_send(fd, &team_node, sizeof(team_node));
		team_sockets[0] = fd;
	} else {
		if (bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, TEAM_SIZE))
			err(1, "listen");
		for (int joined = 1, node; joined < TEAM_SIZE; joined++) {
			int peer = accept(fd, NULL, NULL);

			team_receive(peer, &node, sizeof(node));
			team_sockets[node] = peer;
		}
		close(fd);
	}
	freeaddrinfo(address);
}

/* all has an element of the given size for each node. Sends this node's, and fills in the rest. */
static inline void team_share(void *all, size_t size)
{
	if (team_node) {
		team_send(team_sockets[0], (char *)all + team_node * size, size);
		team_receive(team_sockets[0], all, TEAM_SIZE * size);
		return;
	}
	for (int node = 1; node < TEAM_SIZE; node++)
		team_receive(team_sockets[node], (char *)all + node * size, size);
	for (int node = 1; node < TEAM_SIZE; node++)
		team_send(team_sockets[node], all, TEAM_SIZE * size);
}

static inline void team_barrier(void)
{
	char all[TEAM_SIZE] = { 0 };

	team_share(all, 1);
}

#endif
