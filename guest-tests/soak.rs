//! Four guests in a ring move checked data over a lossy fabric, and are disturbed one after another.
//!
//! `run` does not bring a killed guest back. So the fabric is a `serve`, whose memory is then the
//! daemon's alone, and each guest is a `run -n 1` whose QEMU is pointed at one of its sockets.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::checked::Pair;
use crate::harness::{Cluster, Session, assert_no_splat, at_once, qemu_with};
use crate::suite::Test;

const NODES: usize = 4;
/// For the allocator's arenas, which each connection's new threads fill in a new order.
const SLACK_KIB: u64 = 1024;

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    Flap,
    Reload,
    Kill,
}

pub fn tests() -> Vec<Test> {
    vec![Test::alone("soak::four_guests_are_disturbed_under_loss", soak).full_only()]
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn soak() {
    let length = Duration::from_secs(60 * setting("HCASIM_SOAK_MINUTES", 30));
    let seed = setting("HCASIM_SOAK_SEED", 1);
    let mut ring = Ring::start(seed);
    let (began, mut usages) = (Instant::now(), Vec::new());
    // Each lap has every kind. After the first, whatever is allocated once has been.
    while usages.len() < 2 || began.elapsed() < length {
        let mut lap = [Disturbance::Flap, Disturbance::Reload, Disturbance::Kill];
        ring.random.shuffle(&mut lap);
        for disturbance in lap {
            let node = ring.random.usize(..NODES);
            println!(
                "{} s: {disturbance:?} node{node}",
                began.elapsed().as_secs()
            );
            ring.disturb(disturbance, node);
        }
        let usage = ring.fabric.usage();
        println!("{usage:?}");
        usages.push(usage);
        let first = usages[0];
        assert!(usage.kib <= first.kib + SLACK_KIB, "{usages:?}");
        assert_eq!((usage.fds, usage.threads), (first.fds, first.threads));
    }

    let rule = &ring.fabric.ctl(&["rule", "list"])[0];
    let [lost, sent] = ["fired", "matched"].map(|key| rule[key].as_u64().unwrap());
    assert!((sent / 200 + 1..sent / 50).contains(&lost), "{rule}");
    let checked = ring.checked + ring.pairs.iter().map(Pair::verdict).sum::<u64>();
    println!(
        "seed {seed}: {} of each disturbance, {lost} of {sent} packets lost, {} MB checked",
        usages.len(),
        checked / 1_000_000
    );
    for guest in ring.guests {
        guest.stop().expect_status(0);
    }
    ring.fabric.server.signal(Signal::SIGTERM);
    ring.fabric.server.finish().expect_status(0);
}

/// The daemon's own: guest RAM is shared memory, and so not anonymous.
#[derive(Clone, Copy, Debug)]
struct Usage {
    kib: u64,
    fds: usize,
    threads: u64,
}

struct Fabric {
    server: Session,
    launcher: Vec<String>,
    dir: TempDir,
}

impl Fabric {
    fn start(seed: u64) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().display();
        let scenario = format!(
            "version = 1\nseed = {seed}\n\
             [[rule]]\nwhen.packet = 'rc'\nprobability = 0.01\nthen.drop = true"
        );
        fs::write(dir.path().join("loss.toml"), scenario).unwrap();
        let server = Session::serve(&[
            "--strict",
            &format!("-n{NODES}"),
            &format!("--dir={path}"),
            &format!("--scenario={path}/loss.toml"),
        ]);
        let launcher = qemu_with(dir.path(), "vhost-user", r#"-set "chardev.hca.path=$CARD""#);
        Self {
            server,
            launcher,
            dir,
        }
    }

    /// Its host id gives it an address of its own on IPoIB, over which pairs meet.
    fn boot(&self, node: usize) -> Cluster {
        let card = format!("CARD={}/node{node}.sock", self.dir.path().display());
        let launcher = [&self.launcher[..], &[card]].concat();
        let guest = Cluster::boot_under(&launcher, 1, &["--host-id", &node.to_string()]);
        guest.compile("checked_traffic");
        guest
    }

    fn ctl(&self, words: &[&str]) -> Vec<Value> {
        let dir = self.dir.path().to_str().unwrap();
        let mut ctl = Session::start(&[&["ctl", "--json", "--dir", dir], words].concat());
        serde_json::from_str(&ctl.finish().expect_status(0).stdout).unwrap()
    }

    fn wait_for_port_down(&self, node: usize) {
        let is_it = |row: &Value| row["node"] == format!("node{node}") && row["state"] == "down";
        self.server.wait_until("a port to go down", || {
            self.ctl(&["status"]).iter().any(is_it)
        });
    }

    fn usage(&self) -> Usage {
        let fds = format!("/proc/{}/fd", self.server.status_field("Pid"));
        Usage {
            kib: self.server.status_field("RssAnon"),
            fds: fs::read_dir(fds).unwrap().count(),
            threads: self.server.status_field("Threads"),
        }
    }
}

struct Ring {
    guests: [Cluster; NODES],
    /// Each has its server on the node of its index, and its client on the next.
    pairs: Vec<Pair>,
    fabric: Fabric,
    random: fastrand::Rng,
    next_seed: u64,
    /// By the pairs that have ended.
    checked: u64,
}

fn ends(pair: usize) -> [usize; 2] {
    [pair, (pair + 1) % NODES]
}

impl Ring {
    fn start(seed: u64) -> Self {
        let fabric = Fabric::start(seed);
        let guests = at_once(|node| fabric.boot(node));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ring = Self {
            guests,
            pairs: Vec::new(),
            fabric,
            next_seed: random.u32(..).into(),
            random,
            checked: 0,
        };
        ring.pairs = (0..NODES).map(|pair| ring.connect(pair)).collect();
        ring.assert_all_go_on();
        ring
    }

    fn connect(&mut self, pair: usize) -> Pair {
        let [server, client] = ends(pair).map(|node| &self.guests[node]);
        let address = format!("10.20.{pair}.1");
        // IPoIB's addresses hold a QP's number, which a new driver may have changed.
        let meet = format!("ip neighbour flush all; until ping -c 1 -W 1 {address}; do :; done");
        client.run(0, &meet);
        self.next_seed += 1;
        Pair::start((server, 0), (client, 0), &address, self.next_seed)
    }

    fn assert_all_go_on(&self) {
        for pair in &self.pairs {
            pair.assert_goes_on(&self.fabric.server);
        }
    }

    /// The two pairs that the node has no part in must not notice.
    fn disturb(&mut self, disturbance: Disturbance, node: usize) {
        let mut broken = vec![node, (node + NODES - 1) % NODES];
        match disturbance {
            Disturbance::Flap => {
                self.flap(node);
                broken.retain(|&pair| !self.pairs[pair].goes_on(&self.fabric.server));
            }
            Disturbance::Reload => self.reload(node),
            Disturbance::Kill => self.kill(node),
        }
        let dead = matches!(disturbance, Disturbance::Kill).then_some(node);
        for &pair in &broken {
            for (end, side) in ends(pair).into_iter().zip(["server", "client"]) {
                if Some(end) != dead {
                    self.guests[end].run(0, &self.pairs[pair].killer(side));
                }
            }
            self.checked += self.pairs[pair].verdict();
        }
        if dead.is_some() {
            self.guests[node] = self.fabric.boot(node);
        }
        for &pair in &broken {
            self.pairs[pair] = self.connect(pair);
        }
        self.assert_all_go_on();
    }

    /// A connection may outlast a short one.
    fn flap(&mut self, node: usize) {
        let port = format!("node{node}:1");
        self.fabric.ctl(&["link", "down", &port]);
        self.fabric.wait_for_port_down(node);
        let millis = [20, 200, 2000][self.random.usize(..3)];
        thread::sleep(Duration::from_millis(millis));
        self.fabric.ctl(&["link", "up", &port]);
        self.guests[node].run(0, "hcasim-wait-port 300");
    }

    /// From under the running programs.
    fn reload(&self, node: usize) {
        let guest = &self.guests[node];
        guest.run(0, "rmmod mlx4_ib mlx4_core");
        self.fabric.wait_for_port_down(node);
        guest.run(0, "modprobe --all mlx4_core mlx4_ib; hcasim-wait-port 300");
    }

    /// Its QEMU gets SIGKILL as its `run` does.
    fn kill(&self, node: usize) {
        let session = &self.guests[node].session;
        let qemus = session.qemus();
        session.signal(Signal::SIGKILL);
        Session::wait_for_end_of(&qemus);
        self.fabric.wait_for_port_down(node);
        assert_no_splat(&session.stderr());
    }
}
