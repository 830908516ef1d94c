/*
 * Both ends send, write, read and do atomics at once, several deep, and check every byte.
 * Usage: both_ways [SERVER]
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "link.h"

#define DEPTH 4
#define LARGEST 300001
/* Each message has a slot, and the byte after it must stay. */
#define SLOT (LARGEST + 1)
#define GUARD 0xa5
#define ATOMIC_ROUNDS 50
#define ADDEND 0x0102030405060708

static struct link peer;
static struct region source, target;
static char title[80];

/* Never GUARD, and different for each round, end and slot. */
static uint8_t pattern(unsigned round, bool is_client, size_t at)
{
	uint64_t value = ((uint64_t)round << 33 | (uint64_t)is_client << 32 | at) * 0x9e3779b97f4a7c15;
	uint8_t byte = (value ^ value >> 32) * 0xd6e8feb86659fd93 >> 56;

	return byte == GUARD ? 0 : byte;
}

static void post(struct ibv_send_wr request, const struct region *local, size_t at, size_t size)
{
	struct ibv_sge piece = { (uintptr_t)local->bytes + at, size, local->mr->lkey };
	struct ibv_send_wr *refused;

	request.send_flags = IBV_SEND_SIGNALED;
	request.sg_list = &piece;
	request.num_sge = size > 0;
	if (ibv_post_send(peer.qp, &request, &refused))
		errx(1, "%s: ibv_post_send failed", title);
}

/* It sleeps, because Soft-RoCE needs the same CPU. */
static struct ibv_wc next_completion(void)
{
	struct ibv_wc completion;
	int found;

	while (!(found = ibv_poll_cq(peer.cq, 1, &completion)))
		usleep(200);
	if (found < 0 || completion.status != IBV_WC_SUCCESS)
		errx(1, "%s: %s", title, found < 0 ? "ibv_poll_cq failed" : ibv_wc_status_str(completion.status));
	return completion;
}

static void transfer(const char *name, enum ibv_wr_opcode opcode, size_t size)
{
	static unsigned round;
	bool is_read = opcode == IBV_WR_RDMA_READ;
	bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	int receives = has_immediate || opcode == IBV_WR_SEND ? DEPTH : 0;
	const struct region *local = is_read ? &target : &source, *remote = is_read ? &source : &target;

	snprintf(title, sizeof(title), "%s of %zu bytes", name, size);
	round++;
	for (size_t start = 0; start < DEPTH * SLOT; start += SLOT) {
		struct ibv_sge room = { (uintptr_t)target.bytes + start, SLOT, target.mr->lkey };
		struct ibv_recv_wr *refused, receive = { .sg_list = &room, .num_sge = 1 };

		for (size_t at = start; at < start + size; at++)
			source.bytes[at] = pattern(round, peer.is_client, at);
		memset(target.bytes + start, GUARD, size + 1);
		if (receives && ibv_post_recv(peer.qp, &receive, &refused))
			errx(1, "%s: ibv_post_recv failed", title);
	}
	link_barrier(&peer);

	for (int slot = 0; slot < DEPTH; slot++) {
		struct ibv_send_wr request = {
			.opcode = opcode,
			.imm_data = round << 8 | slot,
			.wr.rdma = { remote->peer_address + slot * SLOT, remote->peer_key },
		};

		post(request, local, slot * SLOT, size);
	}
	for (unsigned left = DEPTH + receives, slot = 0; left; left--) {
		struct ibv_wc completion = next_completion();

		if (!(completion.opcode & IBV_WC_RECV))
			continue;
		if (completion.byte_len != size ||
		    !(completion.wc_flags & IBV_WC_WITH_IMM) == has_immediate ||
		    (has_immediate && completion.imm_data != (round << 8 | slot++)))
			errx(1, "%s: a receive has the wrong length or immediate data", title);
	}
	link_barrier(&peer);

	for (size_t start = 0; start < DEPTH * SLOT; start += SLOT)
		for (size_t at = start; at <= start + size; at++)
			if (target.bytes[at] != (at < start + size ? pattern(round, !peer.is_client, at) : GUARD))
				errx(1, "%s: the byte at %zu is wrong", title, at);
}

/* The offset of a region's first aligned word. */
static size_t word_at(uint64_t address)
{
	return -address & 7;
}

/* Adds and swaps by turns. One that ran twice, or not at all, shows in all that follow. */
static void atomics(void)
{
	size_t at = word_at((uintptr_t)source.bytes);
	uint64_t *results = (uint64_t *)(source.bytes + at), value = 0;
	volatile uint64_t *word = (uint64_t *)(target.bytes + word_at((uintptr_t)target.bytes));

	strcpy(title, "atomics");
	*word = 0;
	link_barrier(&peer);
	for (int round = 0; round < ATOMIC_ROUNDS; round++) {
		uint64_t want[DEPTH];

		for (int slot = 0; slot < DEPTH; slot++) {
			bool adds = slot % 2 == 0, matches = slot == 1;
			struct ibv_send_wr request = {
				.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
				.wr.atomic = { .remote_addr = target.peer_address + word_at(target.peer_address),
					       .rkey = target.peer_key,
					       .compare_add = adds ? ADDEND : value + !matches,
					       .swap = value * 3 },
			};

			post(request, &source, at + 8 * slot, 8);
			want[slot] = value;
			value = adds ? value + ADDEND : matches ? value * 3 : value;
		}
		for (int slot = 0; slot < DEPTH; slot++)
			next_completion();
		if (memcmp(results, want, sizeof(want)))
			errx(1, "atomics: round %d fetched %#lx first, not %#lx", round, results[0], want[0]);
	}
	link_barrier(&peer);
	if (*word != value)
		errx(1, "atomics: the word ends as %#lx, not %#lx", *word, value);
}

int main(int argc, char **argv)
{
	const size_t sizes[] = { 0, 1, 2, 3, 4, 1023, 1024, 1025, 4096, 4097, 20000, LARGEST };

	peer = link_open(argc > 1 ? argv[1] : NULL);
	source = link_share(&peer, DEPTH * SLOT);
	target = link_share(&peer, DEPTH * SLOT);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		transfer("send", IBV_WR_SEND, sizes[i]);
		transfer("send with immediate", IBV_WR_SEND_WITH_IMM, sizes[i]);
		transfer("write", IBV_WR_RDMA_WRITE, sizes[i]);
		transfer("write with immediate", IBV_WR_RDMA_WRITE_WITH_IMM, sizes[i]);
		transfer("read", IBV_WR_RDMA_READ, sizes[i]);
	}
	atomics();
	puts("sends, writes, reads and atomics are intact");
	return 0;
}
