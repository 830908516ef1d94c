"""Sums random vectors over all ranks, and checks every element on every rank.

Usage: all_reduce.py BYTES
"""

import random
import socket
import sys

from mpi4py import MPI


def vector(rank, size):
    """Any rank can make any other's. Bytes are small, so that sums have no carries."""
    small = bytes(value % (256 // MPI.COMM_WORLD.size) for value in range(256))
    return random.Random(size + rank).randbytes(size).translate(small)


def main():
    world = MPI.COMM_WORLD
    longest = int(sys.argv[1])
    # Inline, eager and rendezvous messages.
    for size in (8, 1000, 8200, 300_000, longest):
        vectors = [vector(rank, size) for rank in range(world.size)]
        total = bytearray(size)
        world.Allreduce([vectors[world.rank], MPI.UINT64_T], [total, MPI.UINT64_T])
        if int.from_bytes(total) != sum(map(int.from_bytes, vectors)):
            print(f"rank {world.rank} has wrong sums in {size} bytes", flush=True)
            world.Abort(1)
    host = socket.gethostname()
    print(f"{host} has the sums of {world.size} ranks, up to {size} bytes")


main()
