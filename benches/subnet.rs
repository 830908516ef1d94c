//! The built-in SM brings up a fat tree with no VM, beside OpenSM on ibsim with the same file.

mod figures;

use std::fmt::Write as _;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use figures::{report, sample};
use hcasim::fabric::{Fabric, Policy, Request, Topology};

/// Half of a switch's 36 ports.
const HALF: usize = 18;

fn main() {
    let dir = tempfile::tempdir().unwrap();
    let (tree, file) = (fat_tree(2048), dir.path().join("tree"));
    fs::write(&file, &tree).unwrap();
    report(
        "built-in SM, 2,048 hosts",
        "s",
        sample(|| built_in_seconds(&tree)),
    );
    report(
        "OpenSM on ibsim, the same",
        "s",
        sample(|| opensm_seconds(dir.path(), &file)),
    );
    let tree = fat_tree(10_000);
    report(
        "built-in SM, 10,000 hosts",
        "s",
        sample(|| built_in_seconds(&tree)),
    );
    report("  peak of the process", "MiB", vec![peak_mib()]);
}

/// Three levels: pods of 18 leaves and 18 middle switches, under as few core switches as keep it whole.
fn fat_tree(hosts: usize) -> String {
    let pods = hosts.div_ceil(HALF * HALF);
    let pods_per_core = 2 * HALF;
    let parallel = pods_per_core / pods;
    let cores_per_middle = HALF.div_ceil(parallel);
    let mut cables: std::collections::BTreeMap<String, Vec<(usize, String, usize)>> =
        Default::default();
    let mut connect = |a: String, a_port: usize, b: String, b_port: usize| {
        cables
            .entry(a.clone())
            .or_default()
            .push((a_port, b.clone(), b_port));
        cables.entry(b).or_default().push((b_port, a, a_port));
    };
    for host in 0..hosts {
        connect(
            format!("ca{host}"),
            1,
            format!("leaf{}", host / HALF),
            1 + host % HALF,
        );
    }
    for (index, up) in (0..pods * HALF).flat_map(|index| (0..HALF).map(move |up| (index, up))) {
        let (pod, place) = (index / HALF, index % HALF);
        connect(
            format!("leaf{index}"),
            1 + HALF + up,
            format!("middle{}", pod * HALF + up),
            1 + place,
        );
        let core = format!("core{}", place * cores_per_middle + up / parallel);
        connect(
            format!("middle{index}"),
            1 + HALF + up,
            core,
            1 + pod * parallel + up % parallel,
        );
    }
    let mut text = String::new();
    for (name, ports) in cables {
        writeln!(
            text,
            "\n{} \"{name}\"",
            if name.starts_with("ca") {
                "Hca 1"
            } else {
                "Switch 36"
            }
        )
        .unwrap();
        ports.iter().for_each(|(port, peer, peer_port)| {
            writeln!(text, "[{port}] \"{peer}\"[{peer_port}]").unwrap()
        });
    }
    text
}

/// From the text of the file to the last active port.
fn built_in_seconds(tree: &str) -> f64 {
    let began = Instant::now();
    let mut fabric = Fabric::new(&Topology::parse(tree).unwrap(), 0).unwrap();
    fabric.start_subnet_manager(Policy::default()).unwrap();
    while fabric.advance(began.elapsed()) {}
    let seconds = began.elapsed().as_secs_f64();
    let ports = fabric.control(&Request::Status).unwrap();
    assert!(
        ports
            .iter()
            .all(|port| port["state"] == "active" && port["lid"] != 0)
    );
    seconds
}

/// One sweep, once ibsim has read the file.
fn opensm_seconds(dir: &Path, file: &Path) -> f64 {
    let name = format!("hcasim-bench-{}", std::process::id());
    let mut ibsim = Command::new("stdbuf")
        .args([
            "-oL", "ibsim", "-s", "-N", "4096", "-S", "1024", "-P", "32768",
        ])
        .arg(file)
        .env("IBSIM_SOCKNAME", &name)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .expect("cannot run stdbuf");
    let mut lines = BufReader::new(ibsim.stdout.take().unwrap()).lines();
    assert!(
        lines.any(|line| line.unwrap().contains("ready")),
        "ibsim, of the package ibsim-utils, did not start"
    );

    let log = dir.join("opensm.log");
    let began = Instant::now();
    let opensm = Command::new("ibsim-run")
        .args([
            "/usr/sbin/opensm",
            "--once",
            "--erase_log_file",
            "--log_file",
        ])
        .arg(&log)
        .env("IBSIM_SOCKNAME", &name)
        .env("OSM_CACHE_DIR", dir)
        .env("OSM_TMP_DIR", dir)
        .current_dir(dir)
        .output();
    let seconds = began.elapsed().as_secs_f64();
    ibsim.kill().unwrap();
    ibsim.wait().unwrap();
    assert!(
        fs::read_to_string(&log).is_ok_and(|log| log.contains("SUBNET UP")),
        "{opensm:?}"
    );
    seconds
}

fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
