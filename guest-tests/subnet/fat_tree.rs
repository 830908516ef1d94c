//! OpenSM's routing engines on a two-level fat tree of 36-port switches.

use std::fs;

use super::two_switches::{PATIENT_TOOLS, status};
use crate::harness::{Cluster, assert_has};

const LEAVES: usize = 36;
const SPINES: usize = 18;
/// A leaf has as many hosts as uplinks.
const HOSTS: usize = LEAVES * SPINES;

fn topology() -> String {
    let mut text = String::new();
    for host in 0..HOSTS {
        let (leaf, port) = (host / SPINES, host % SPINES + 1);
        text += &format!("Ca 2 \"host{host}\"\n[1] \"leaf{leaf}\"[{port}]\n\n");
    }
    for leaf in 0..LEAVES {
        text += &format!("Switch 36 \"leaf{leaf}\"\n\n");
    }
    for spine in 0..SPINES {
        text += &format!("Switch 36 \"spine{spine}\"\n");
        for leaf in 0..LEAVES {
            text += &format!("[{}] \"leaf{leaf}\"[{}]\n", leaf + 1, SPINES + spine + 1);
        }
    }
    text
}

/// Each engine gets a fabric that no SM has touched.
pub fn both_engines() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, topology()).unwrap();
    for engine in ["ftree", "updn"] {
        let path = file.path().to_str().unwrap();
        let cluster = Cluster::boot(1, &["--topology", path, "--sm", "none"]);
        bring_up(&cluster, engine);
        cluster.stop().expect_status(0);
    }
}

fn bring_up(cluster: &Cluster, engine: &str) {
    let log = cluster.run(
        0,
        &format!(
            "until [[ -e /dev/infiniband/umad0 ]]; do sleep 0.2; done
             opensm --once --routing_engine {engine},no_fallback --timeout 2000 >/dev/null
             cat /var/log/opensm.log"
        ),
    );
    assert_has(&log, &format!("{engine} tables configured on all switches"));
    assert_has(&log, "SUBNET UP");
    assert!(!log.contains(" ERR "), "{log}");

    let ports = status(cluster, 0);
    assert_eq!(ports.len(), 2 * (HOSTS + LEAVES * SPINES));
    for port in &ports {
        assert_eq!(port["state"], "active", "{port}");
    }
    let lid = |name: &str| &ports.iter().find(|port| port["node"] == name).unwrap()["lid"];
    let last = format!("host{}", HOSTS - 1);
    let (from, to) = (lid("node0"), lid(&last));
    let script = format!("{PATIENT_TOOLS}\nibtracert {from} {to}; smpquery nodedesc {to}");
    let trace = cluster.run(0, &script);
    assert_eq!(trace.matches("-> switch port").count(), 3, "{trace}");
    assert_has(&trace, &format!("..{last}\n"));
}
