//! RoCE through the uplink: to the kernel's Soft-RoCE, and to another daemon.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::card::Card;
use crate::harness::{
    CM_LISTENER, Cluster, assert_has, assert_well_formed, at_once, qemu_with, tshark,
};
use crate::roce::with_v2;
use crate::suite::Test;

pub fn tests(card: Card) -> Vec<Test> {
    vec![
        Test::alone("uplink::soft_roce_with_and_without_loss", move || {
            soft_roce(card)
        }),
        Test::alone("uplink::two_daemons_in_two_namespaces", move || {
            two_daemons(card)
        }),
    ]
}

/// Runs `command` as a server in one fabric, and as its client in another.
fn pair([server, client]: [&Cluster; 2], command: &str, address: &str) -> [String; 2] {
    let server = server.spawn_server(0, command);
    let client = client.spawn(0, &format!("{command} {address}"));
    server.succeed_with(client)
}

fn both_ways(ends: [&Cluster; 2], address: &str) {
    ends.iter().for_each(|end| end.compile("both_ways"));
    for output in pair(ends, "./both_ways", address) {
        assert_has(&output, "are intact");
    }
}

fn rping([server, client]: [&Cluster; 2], address: &str) {
    let command = format!("rping -v -V -C 3 -S 3000 -a {address}");
    let server = server.spawn_listener(0, &format!("{command} -s"), CM_LISTENER);
    for output in server.succeed_with(client.spawn(0, &format!("{command} -c"))) {
        let pings = output.matches("ping data: rdma-ping-").count();
        assert_eq!(pings, 3, "{output}");
    }
}

/// Each message is far longer than the uplink's queue.
fn long_messages(ends: [&Cluster; 2], address: &str) {
    for program in ["ib_write_bw", "ib_read_bw"] {
        // perftest asks for as many reads as its peer allows, and mlx5_ib refuses Soft-RoCE's 128.
        let reads = if program == "ib_read_bw" { "-o 16" } else { "" };
        let command = format!("{program} {reads} -F -s 4194304 -n 5 --qp-timeout 18");
        assert_has(&pair(ends, &command, address)[1], " 4194304 ");
    }
}

/// A guest that leaves its card alone, and runs Soft-RoCE on a virtio NIC that is plugged into `socket`.
fn boot_soft_roce(dir: &TempDir, socket: &str) -> Cluster {
    let nic = format!(
        "-device virtio-net-pci,netdev=up,romfile= \
         -netdev stream,id=up,addr.type=unix,addr.path={socket},reconnect-ms=100"
    );
    let launcher = qemu_with(dir.path(), "vhost-user", &nic);
    let guest = Cluster::boot_under(&launcher, 1, &["--no-load"]);
    guest.run(
        0,
        "ip address add 10.20.9.1/16 dev eth1
        ip link set eth1 up
        modprobe rdma_rxe
        rdma link add rxe0 type rxe netdev eth1
        until ibv_devinfo -v | grep -F '10.20.9.1, RoCE v2'; do sleep 0.1; done",
    );
    guest
}

fn soft_roce(card: Card) {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("uplink").display().to_string();
    let uplink = format!("listen:{socket}");
    let options = [
        &with_v2(card)[..],
        &["--uplink", &uplink, "--capture", "wire.pcapng"],
    ]
    .concat();
    let [mut card, soft] = at_once(|side| match side {
        0 => Cluster::boot(1, &options),
        _ => boot_soft_roce(&dir, &socket),
    });
    for (ends, address) in [([&card, &soft], "10.20.0.1"), ([&soft, &card], "10.20.9.1")] {
        rping(ends, address);
    }
    both_ways([&card, &soft], "10.20.0.1");
    long_messages([&soft, &card], "10.20.9.1");

    let loss = r#"'when = { packet = "rc" }' probability=0.01 'then = { drop = true }'"#;
    card.run(0, &format!("hcasim-ctl rule add {loss}"));
    both_ways([&card, &soft], "10.20.0.1");

    let capture = card.finish_capture();
    soft.stop().expect_status(0);
    assert_well_formed(&capture);
    let mut complainers = tshark(
        &capture,
        "infiniband.aeth.syndrome == 0x60",
        "frame.interface_name",
    );
    complainers.sort();
    complainers.dedup();
    assert_eq!(
        complainers,
        ["node0:1", "uplink"],
        "each side must miss packets"
    );
}

/// A network namespace, in a user namespace so that it takes no privilege.
struct Namespace(Child);

impl Namespace {
    fn new(launcher: &[String], flags: &str) -> Self {
        let script = "echo made; exec cat";
        let words = ["unshare", flags, "sh", "-c", script].map(String::from);
        let command = [launcher, &words].concat();
        let mut holder = (Command::new(&command[0]).args(&command[1..]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("cannot run unshare");
        let said = BufReader::new(holder.stdout.as_mut().unwrap())
            .lines()
            .next();
        assert!(said.is_some(), "cannot make a network namespace");
        Self(holder)
    }

    /// The words that run a command inside.
    fn launcher(&self) -> Vec<String> {
        let target = format!("--target={}", self.0.id());
        let words = [
            "nsenter",
            &target,
            "--user",
            "--net",
            "--preserve-credentials",
        ];
        words.map(String::from).into()
    }

    fn run(&self, script: &str) {
        let launcher = self.launcher();
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).args(["sh", "-ec", script]);
        assert!(command.status().unwrap().success(), "{script}");
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes the holder's input, which ends it.
        self.0.wait().unwrap();
    }
}

/// Each host is the router of its own guests, so the packets cross three networks.
fn two_daemons(card: Card) {
    let first = Namespace::new(&[], "-Urn");
    let second = Namespace::new(&first.launcher(), "-n");
    let peer = second.0.id();
    first.run(&format!(
        "ip link add wire type veth peer name wire netns {peer}"
    ));
    let [one, two] = at_once(|side| {
        let (host, id, other) = [(&first, 1, 2), (&second, 2, 1)][side];
        host.run(&format!(
            "echo 1 >/proc/sys/net/ipv4/ip_forward
            ip tuntap add tap0 mode tap
            ip address add 10.20.{id}.254/24 dev tap0
            ip address add 10.30.0.{id}/24 dev wire
            ip link set tap0 up
            ip link set wire up
            ip route add 10.20.{other}.0/24 via 10.30.0.{other}"
        ));
        let id = id.to_string();
        let options = [
            &with_v2(card)[..],
            &["--uplink", "tap:tap0", "--host-id", &id],
        ]
        .concat();
        let guest = Cluster::boot_under(&host.launcher(), 1, &options);
        guest.run(
            0,
            &format!("ip route add 10.20.{other}.0/24 via 10.20.{id}.254"),
        );
        guest
    });
    let identity = "cat /sys/class/infiniband/$HCASIM_DEVICE/{node_guid,device/net/*/address}";
    let [ours, theirs] = [&one, &two].map(|guest| guest.run(0, identity));
    assert!(
        ours.lines().all(|line| !theirs.contains(line)),
        "{ours}{theirs}"
    );

    rping([&one, &two], "10.20.1.1");
    both_ways([&one, &two], "10.20.1.1");
    long_messages([&one, &two], "10.20.1.1");
    for guest in [one, two] {
        guest.stop().expect_status(0);
    }
}
