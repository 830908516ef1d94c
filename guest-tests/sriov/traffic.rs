//! Each kind of traffic, between any two functions.

use std::fs;

use crate::harness::{CM_LISTENER, Cluster, Job, assert_has};

pub const TCP_LISTENER: &str = "ss --no-header --listening --tcp sport = 18515";
/// ARP gives up on a guest that stalls for 3 s, and `ping` then ends, whatever its deadline.
const PATIENT_ARP: &str = "echo 120 | tee /proc/sys/net/ipv4/neigh/*/mcast_solicit >/dev/null";

/// A PCI function as a guest has it.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub node: usize,
    /// 0 is the node's own, which may be a VF of another node's card.
    pub function: u8,
}

impl Place {
    pub const fn own(node: usize) -> Self {
        Self { node, function: 0 }
    }

    pub fn address(self) -> String {
        format!("10.20.{}.{}", self.function, self.node + 1)
    }

    fn wrap(self, cluster: &Cluster, script: &str) -> String {
        let enter = cluster.session.dir().join("enter.sh");
        if !enter.exists() {
            fs::write(enter, include_str!("enter.sh")).unwrap();
        }
        let (function, address) = (self.function, self.address());
        format!("bash enter.sh {function} {address} <<'END'\n{script}\nEND")
    }

    pub fn spawn<'a>(self, cluster: &'a Cluster, script: &str) -> Job<'a> {
        cluster.spawn(self.node, &self.wrap(cluster, script))
    }

    #[track_caller]
    pub fn run(self, cluster: &Cluster, script: &str) -> String {
        self.spawn(cluster, script).succeed()
    }

    /// Returns once `listener` prints something.
    pub fn serve<'a>(self, cluster: &'a Cluster, server: &str, listener: &str) -> Job<'a> {
        cluster.spawn_listener_in(self.node, server, listener, |script| {
            self.wrap(cluster, script)
        })
    }
}

/// The first is the client, or the sender.
pub type Pair = [Place; 2];

pub fn ping_pong(cluster: &Cluster, [client, server]: Pair) {
    for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
        let command = format!("{program} -d $DEVICE -g $GID --chk --events --iters 50");
        let job = server.serve(cluster, &command, TCP_LISTENER);
        let asked = client.run(cluster, &format!("{command} {}", server.address()));
        for output in [asked, job.succeed()] {
            assert_has(&output, "50 iters in");
            assert!(!output.contains("invalid data"), "{output}");
        }
    }
}

pub fn rping(cluster: &Cluster, [client, server]: Pair) {
    let command = format!("rping -v -V -C 10 -S 1000 -a {}", server.address());
    let job = server.serve(cluster, &format!("{command} -s"), CM_LISTENER);
    let asked = client.run(cluster, &format!("{command} -c -I {}", client.address()));
    for output in [asked, job.succeed()] {
        assert_eq!(output.matches("ping data: ").count(), 10, "{output}");
    }
}

/// Large enough to be fragmented. With a deadline, `ping` goes on until it has its answers.
pub fn ip(cluster: &Cluster, [client, server]: Pair) {
    server.run(cluster, "true");
    let ping = format!(
        "{PATIENT_ARP}; ping -c 3 -i 0.2 -s 9000 -w 120 -I {} {}",
        client.address(),
        server.address()
    );
    let output = client.run(cluster, &ping);
    assert_has(&output, "9008 bytes from");
    assert!(!output.contains("wrong data"), "{output}");
}

/// The receiver ends only when it has every message.
pub fn multicast(cluster: &Cluster, [sender, receiver]: Pair) {
    let mckey =
        |place: Place| format!("stdbuf -oL mckey -m 239.1.2.3 -C 20 -b {}", place.address());
    let job = receiver.spawn(cluster, &mckey(receiver));
    job.wait_for_output("joined dgid");
    for output in [sender.run(cluster, &(mckey(sender) + " -s")), job.succeed()] {
        assert_has(&output, "data transfers complete");
    }
}

/// The SA knows both by their own GIDs, and its answer finds the function that asked.
pub fn saquery(cluster: &Cluster, pair: Pair) {
    let [source, destination] = pair.map(|place| {
        let gid = place.run(cluster, "cat /sys/class/infiniband/$DEVICE/ports/1/gids/0");
        gid.trim().parse::<std::net::Ipv6Addr>().unwrap()
    });
    assert_ne!(source, destination);
    let query = format!("saquery -C $DEVICE -P 1 -t 20000 --sgid-to-dgid {source}-{destination}");
    let record = pair[0].run(cluster, &query).replace('.', "");
    assert_has(&record, &format!("sgid{source}\n"));
    assert_has(&record, &format!("dgid{destination}\n"));
}
