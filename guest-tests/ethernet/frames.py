"""Usage: frames.py send|echo MAC COUNT. With `echo`, each frame must come back whole."""

import random
import socket
import sys

EXPERIMENTAL = 0x88B5

mode, peer, count = sys.argv[1:]
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth1", EXPERIMENTAL))
link.settimeout(60)
own, peer, kind = link.getsockname()[4], bytes.fromhex(peer.replace(":", "")), EXPERIMENTAL.to_bytes(2)
random.seed(1)
for _ in range(int(count) // 10):
    burst = [random.randbytes(random.randint(46, 1500)) for _ in range(10)]
    for payload in burst:
        link.send(peer + own + kind + payload)
    for payload in burst if mode == "echo" else []:
        assert link.recv(2000) == own + peer + kind + payload
