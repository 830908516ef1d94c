/*
 * Checks every byte that RDMA writes and reads move, and that the bytes around them stay.
 * Usage: rdma_data [SERVER]
 *
 * The client's end of a message is in pieces with gaps between them; the server's is in one.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "link.h"

#define LARGEST (64u << 20)
#define GUARD 0xa5
/* More than a page, so that a copy that is a whole page out still lands in a guard. */
#define GAP 5003
#define REGION_SIZE (LARGEST + (LINK_MAX_SGE + 2) * 2 * GAP)

struct piece {
	size_t offset, length;
};

/* Where a message lies in a region. All else below end is guard. */
struct layout {
	struct piece pieces[LINK_MAX_SGE];
	int count;
	size_t end;
};

static uint64_t mix(uint64_t value)
{
	value *= 0x9e3779b97f4a7c15;
	return (value ^ value >> 32) * 0xd6e8feb86659fd93 >> 32;
}

/* Never GUARD, so that a byte that was not copied always shows. */
static uint8_t pattern(uint64_t seed, size_t index)
{
	uint8_t byte = mix(seed << 32 | index);

	return byte == GUARD ? 0 : byte;
}

static struct layout lay_out(size_t size, size_t most_pieces, uint64_t seed)
{
	struct layout layout = { .count = size < most_pieces ? size : most_pieces };

	for (int i = 0; i < layout.count; i++) {
		size_t after = layout.count - 1 - i, random = mix(seed << 8 | i);
		size_t length = after ? 1 + random % (size / (after + 1)) : size;
		size_t offset = layout.end + GAP + random % GAP;

		layout.pieces[i] = (struct piece){ offset, length };
		layout.end = offset + length;
		size -= length;
	}
	layout.end += GAP;
	return layout;
}

static void fill(uint8_t *bytes, const struct layout *layout, uint64_t seed)
{
	size_t index = 0;

	for (int i = 0; i < layout->count; i++)
		for (size_t n = 0; n < layout->pieces[i].length; n++)
			bytes[layout->pieces[i].offset + n] = pattern(seed, index++);
}

static void expect(const uint8_t *bytes, size_t at, uint8_t want, const char *title)
{
	if (bytes[at] != want)
		errx(1, "%s: %s byte at %zu is %#x, not %#x", title,
		     want == GUARD ? "guard" : "payload", at, bytes[at], want);
}

static void verify(const uint8_t *bytes, const struct layout *layout, uint64_t seed,
		   const char *title)
{
	size_t at = 0, index = 0;

	for (int i = 0; i < layout->count; i++) {
		while (at < layout->pieces[i].offset)
			expect(bytes, at++, GUARD, title);
		for (size_t n = 0; n < layout->pieces[i].length; n++)
			expect(bytes, at++, pattern(seed, index++), title);
	}
	while (at < layout->end)
		expect(bytes, at++, GUARD, title);
}

static void transfer(const struct link *link, const struct region *region,
		     enum ibv_wr_opcode opcode, size_t size, size_t pieces)
{
	static uint64_t seed;
	bool is_write = opcode == IBV_WR_RDMA_WRITE;
	struct layout server = lay_out(size, 1, ++seed), client = lay_out(size, pieces, ++seed);
	const struct layout *mine = link->is_client ? &client : &server;
	char title[80];

	snprintf(title, sizeof(title), "%s of %zu bytes in %d pieces", is_write ? "write" : "read",
		 size, client.count);
	memset(region->bytes, GUARD, mine->end);
	if (link->is_client == is_write)
		fill(region->bytes, mine, seed);
	link_barrier(link);

	if (link->is_client) {
		struct ibv_sge list[LINK_MAX_SGE];

		for (int i = 0; i < client.count; i++)
			list[i] = (struct ibv_sge){
				.addr = (uintptr_t)region->bytes + client.pieces[i].offset,
				.length = client.pieces[i].length,
				.lkey = region->mr->lkey,
			};
		enum ibv_wc_status status =
			link_rdma(link, opcode, region, server.pieces[0].offset, list, client.count);
		if (status != IBV_WC_SUCCESS)
			errx(1, "%s: %s", title, ibv_wc_status_str(status));
	}
	link_barrier(link);
	/* The source is checked too: it must not have changed. */
	verify(region->bytes, mine, seed, title);
}

static void try_size(const struct link *link, const struct region *region, size_t size)
{
	const size_t piece_counts[] = { 1, 3, LINK_MAX_SGE };

	/* An emulated CPU is slow to check large messages, so they get the hardest layout only. */
	for (size_t i = size > 2u << 20 ? 2 : 0; i < 3; i++) {
		transfer(link, region, IBV_WR_RDMA_WRITE, size, piece_counts[i]);
		transfer(link, region, IBV_WR_RDMA_READ, size, piece_counts[i]);
	}
}

int main(int argc, char **argv)
{
	struct link link = link_open(argc > 1 ? argv[1] : NULL);
	struct region region = link_share(&link, REGION_SIZE);

	for (size_t size = 2; size < LARGEST; size *= 2) {
		try_size(&link, &region, size - 1);
		if (size <= 2u << 20) {
			try_size(&link, &region, size);
			try_size(&link, &region, size + 1);
		}
	}
	try_size(&link, &region, LARGEST);
	printf("intact up to %u bytes\n", LARGEST);
	return 0;
}
