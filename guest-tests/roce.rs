//! The connection manager's programs over each version of RoCE, with tshark as the witness.

use crate::card::{CONNECTX5, Card};
use crate::ethernet::ETHERNET;
use crate::harness::{CM_LISTENER, Cluster, assert_has, assert_well_formed, tshark};
use crate::programs::perftest_over_cm;
use crate::suite::Test;

/// Node 0 has the ConnectX-5.
const MIXED: &[&str] = &["--profile", "connectx5", "--profile", "node1=connectx3-pro"];
/// The interface of the card's port 1.
const INTERFACE: &str = "$(</sys/class/infiniband/$HCASIM_DEVICE/ports/1/gid_attrs/ndevs/0)";

/// For `hcasim run`: a card of this family that has RoCE v2.
pub fn with_v2(card: Card) -> Vec<&'static str> {
    [
        ETHERNET,
        card.pick(&["--profile", "connectx3-pro"], CONNECTX5),
    ]
    .concat()
}

pub fn tests(card: Card) -> Vec<Test> {
    let alike = move || each_version(&with_v2(card), &PERFTEST);
    let mut tests =
        vec![Test::alone("roce::each_version_carries_all_of_perftest", alike).full_only()];
    if card == Card::ConnectX3 {
        let mixed = || each_version(&[ETHERNET, MIXED].concat(), &["ib_write_bw -s 8201"]);
        tests.push(Test::alone(
            "roce::each_version_carries_the_programs",
            mixed,
        ));
    }
    tests
}

const PERFTEST: [&str; 9] = [
    "ib_send_bw -s 8201",
    "ib_send_bw -s 1024 -c UD",
    "ib_write_bw -s 8201",
    "ib_read_bw -s 8201",
    "ib_atomic_bw",
    "ib_send_lat -s 64",
    "ib_write_lat -s 64",
    "ib_read_lat -s 64",
    "ib_atomic_lat",
];

/// Each has addresses of its own, by which the capture tells them apart.
struct Mode {
    /// As the connection manager's configfs spells it.
    version: &'static str,
    vlan: Option<u16>,
    /// A node's address is this, and its number plus one.
    network: &'static str,
    group: Option<&'static str>,
    /// A display filter that its packets must pass.
    form: &'static str,
}

const MODES: [Mode; 4] = [
    Mode {
        version: "IB/RoCE v1",
        vlan: None,
        network: "10.21.0.",
        group: Some("239.1.2.3"),
        form: "eth.type == 0x8915",
    },
    Mode {
        version: "RoCE v2",
        vlan: None,
        network: "10.22.0.",
        group: Some("239.1.2.4"),
        form: "eth.type == 0x0800 && udp.dstport == 4791",
    },
    Mode {
        version: "RoCE v2",
        vlan: None,
        network: "fd00::",
        // `cma_iboe_join_multicast` refuses IPv6 groups with RoCE v2.
        group: None,
        form: "eth.type == 0x86dd && udp.dstport == 4791",
    },
    Mode {
        version: "RoCE v2",
        vlan: Some(7),
        network: "10.23.0.",
        group: Some("239.1.2.5"),
        form: "vlan.id == 7 && vlan.etype == 0x0800 && udp.dstport == 4791",
    },
];

impl Mode {
    fn is_ipv6(&self) -> bool {
        self.network.contains(':')
    }

    fn address(&self, node: usize) -> String {
        format!("{}{}", self.network, node + 1)
    }

    fn enter(&self, cluster: &Cluster, node: usize) {
        let (address, version) = (self.address(node), self.version);
        let prefix = if self.is_ipv6() { "64 nodad" } else { "24" };
        let vlan = self.vlan.map_or(String::new(), |id| {
            format!(
                "ip link add link $interface name tagged up type vlan id {id}; interface=tagged"
            )
        });
        let script = format!(
            "mkdir -p /sys/kernel/config/rdma_cm/$HCASIM_DEVICE
            echo '{version}' >/sys/kernel/config/rdma_cm/$HCASIM_DEVICE/ports/1/default_roce_mode
            interface={INTERFACE}
            {vlan}
            ip address add {address}/{prefix} dev $interface
            until ibv_devinfo -v | grep -F '{address}, RoCE v2'; do sleep 0.1; done"
        );
        cluster.run(node, &script);
    }

    fn rping(&self, cluster: &Cluster) {
        let command = format!("rping -v -V -C 3 -S 3000 -a {}", self.address(0));
        let [server, client] = ["-s", "-c"].map(|side| format!("{command} {side}"));
        for output in cluster.converse(&server, CM_LISTENER, &client) {
            let pings = output.matches("ping data: rdma-ping-").count();
            assert_eq!(pings, 3, "{output}");
        }
    }

    fn mckey(&self, cluster: &Cluster, group: &str) {
        let command = |node| format!("stdbuf -oL mckey -m {} -b {}", group, self.address(node));
        let receiver = cluster.spawn(0, &command(0));
        receiver.wait_for_output("joined dgid");
        let sent = cluster.run(1, &format!("{} -s", command(1)));
        assert_has(&sent, "data transfers complete");
        assert_has(&receiver.succeed(), "data transfers complete");
    }

    fn perftest(&self, cluster: &Cluster, program: &str) {
        let family = if self.is_ipv6() { "--ipv6-addr" } else { "" };
        let command = format!("{program} -F -R -n 10 {family}");
        let [_, client] = perftest_over_cm(cluster, &command, &self.address(0));
        assert_has(&client, "Link type       : Ethernet");
        assert_has(&client, "rdma_cm QPs\t : ON");
    }

    /// A display filter for the RoCE packets that come from its addresses, in whatever form.
    fn packets(&self) -> String {
        let sources = [0, 1].map(|node| match (self.address(node), self.is_ipv6()) {
            (address, true) => format!("ipv6.src == {address} || infiniband.grh.sgid == {address}"),
            (address, _) => {
                format!("ip.src == {address} || infiniband.grh.sgid == ::ffff:{address}")
            }
        });
        format!("infiniband && ({})", sources.join(" || "))
    }
}

fn each_version(cards: &[&str], perftest: &[&str]) {
    let mut cluster = Cluster::boot(2, &[cards, &["--capture", "wire.pcapng"]].concat());
    for mode in &MODES {
        (0..2).for_each(|node| mode.enter(&cluster, node));
        mode.rping(&cluster);
        if let Some(group) = mode.group {
            mode.mckey(&cluster, group);
        }
        (perftest.iter()).for_each(|program| mode.perftest(&cluster, program));
    }
    let capture = cluster.finish_capture();
    for mode in &MODES {
        let strays = format!("{} && !({})", mode.packets(), mode.form);
        assert_eq!(tshark(&capture, &strays, "_ws.col.Info"), [""; 0]);
        let summaries = tshark(&capture, &mode.packets(), "_ws.col.Info").join("\n");
        for kind in ["CM: ConnectRequest", "Send", "RDMA Write", "RDMA Read"] {
            assert_has(&summaries, kind);
        }
        assert_eq!(summaries.contains("QP=0xffffff"), mode.group.is_some());
    }
    assert_well_formed(&capture);
}
