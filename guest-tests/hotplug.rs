//! A running guest, and a card from another daemon that comes and goes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cluster, Session, assert_has, qemu_with};
use crate::suite::Test;

/// The guest's own card is `mlx4_0`.
const DEVICE: &str = "/sys/class/infiniband/mlx4_1";

pub fn tests() -> Vec<Test> {
    vec![
        Test::alone("hotplug::over_vhost_user", || life("vhost-user")).full_only(),
        Test::alone("hotplug::over_vfio_user", || life("vfio-user")).full_only(),
        Test::alone("hotplug::a_card_of_the_firmware_example", own_firmware).full_only(),
    ]
}

struct Machine {
    guest: Cluster,
    monitor: BufReader<UnixStream>,
    attach: &'static str,
    dir: TempDir,
}

impl Machine {
    fn boot(attach: &'static str) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("monitor");
        let more = format!(
            "-qmp unix:{},server=on,wait=off -device pcie-root-port,id=bay,chassis=2,pref64-reserve=16M \
             -m 384M,slots=1,maxmem=1G",
            path.display()
        );
        let launcher = qemu_with(dir.path(), attach, &more);
        let options = ["--memory", "384M", "--append", "memhp_default_state=online"];
        let guest = Cluster::boot_under(&launcher, 1, &options);
        let monitor = BufReader::new(UnixStream::connect(path).unwrap());
        let mut machine = Self {
            guest,
            monitor,
            attach,
            dir,
        };
        machine.order("qmp_capabilities", json!({}));
        machine
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        writeln!(
            self.monitor.get_mut(),
            "{}",
            json!({"execute": command, "arguments": arguments})
        )
        .unwrap();
        let mut messages = (&mut self.monitor)
            .lines()
            .map_while(Result::ok)
            .map(|line| serde_json::from_str::<Value>(&line).unwrap());
        messages
            .find(|message| message.get("return").or(message.get("error")).is_some())
            .unwrap_or_else(|| {
                panic!(
                    "QEMU died at {command}\n{}",
                    self.guest.session.finish().stderr
                )
            })
    }

    fn order(&mut self, command: &str, arguments: Value) {
        let answer = self.ask(command, arguments);
        assert!(answer.get("return").is_some(), "{answer}");
    }

    fn plug(&mut self, id: &str) {
        let socket = |ending| self.dir.path().join(format!("node0.{ending}"));
        let mut device = if self.attach == "vfio-user" {
            json!({"driver": "vfio-user-pci", "socket": {"type": "unix", "path": socket("vfio")}})
        } else {
            let address = json!({"type": "unix", "data": {"path": socket("sock")}});
            let backend = json!({"type": "socket", "data": {"addr": address, "server": false}});
            self.order("chardev-add", json!({"id": id, "backend": backend}));
            json!({"driver": "vhost-user-pcidev", "chardev": id})
        };
        (device["id"], device["bus"]) = (id.into(), "bay".into());
        self.order("device_add", device);
        self.wait_for(&format!("grep -qs ACTIVE {DEVICE}/ports/1/state"));
    }

    fn wait_for(&self, condition: &str) {
        self.guest
            .run(0, &format!("until {condition}; do sleep 0.2; done"));
    }

    fn talk_to_itself(&self, command: &str) {
        let command = format!("{command} -d mlx4_1");
        let server = self.guest.spawn_server(0, &command);
        server.succeed_with(self.guest.spawn(0, &format!("{command} localhost")));
    }
}

fn life(attach: &'static str) {
    let mut machine = Machine::boot(attach);
    let dir = machine.dir.path().to_str().unwrap();
    let server = Session::serve(&["-n", "1", "--host-id", "1", "--dir", dir]);
    machine.plug("first");
    machine.talk_to_itself("ibv_rc_pingpong --events --iters 10");

    let refusal = machine.ask("migrate", json!({"uri": "file:/dev/null"}));
    assert_has(
        &refusal["error"]["desc"].to_string().to_lowercase(),
        "migrat",
    );

    let memory =
        json!({"qom-type": "memory-backend-memfd", "id": "more", "size": 512 << 20, "share": true});
    machine.order("object-add", memory);
    machine.order("device_add", json!({"driver": "pc-dimm", "memdev": "more"}));
    machine.wait_for("(($(awk '/MemTotal/ { print $2 }' /proc/meminfo) > 800000))");
    // Each side registers twice this, which is more than the guest had.
    machine.talk_to_itself("ib_write_bw -F -b -n 5 -s 100000000");

    // QEMU 11.1 fails an assertion when it frees a vfio-user device that has MSI-X.
    if attach == "vhost-user" {
        machine.order("device_del", json!({"id": "first"}));
        machine.wait_for(&format!("[[ ! -e {DEVICE} ]]"));
        server.wait_until("the unplug", || {
            !machine
                .ask("query-pci", json!({}))
                .to_string()
                .contains("first")
        });
        machine.plug("second");
        machine.talk_to_itself("ibv_rc_pingpong --events --iters 10");
    }
    assert!(
        !server.stderr().contains("violation"),
        "{}",
        server.stderr()
    );

    // The stock driver does not always outlive a card that falls off the bus.
    let path = machine.guest.run(
        0,
        &format!("realpath {DEVICE}/device; rmmod mlx4_ib mlx4_core"),
    );
    let id = format!("od -An -tx2 -j 0x60 -N 2 {}/config", path.trim());
    assert_has(&machine.guest.run(0, &id), "c010");
    server.signal(Signal::SIGKILL);
    machine.wait_for(&format!("[[ $({id}) == *ffff ]]"));
    machine.order("query-status", json!({}));
    machine.guest.stop().expect_status(0);
}

fn own_firmware() {
    let mut machine = Machine::boot("vhost-user");
    let mut example = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--locked", "--example", "own_firmware"])
        .arg(machine.dir.path())
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first = BufReader::new(example.stdout.as_mut().unwrap())
        .lines()
        .next();
    assert_has(&first.unwrap().unwrap(), "node0.sock");
    machine.plug("card");
    let create = "python3 -c \"from pyverbs import cq, device; cq.CQ(device.Context(name='mlx4_1'), 30000)\"";
    machine.guest.run(0, create);
    assert_has(
        &machine.guest.run(0, &format!("! {create}")),
        "Cannot allocate memory",
    );
    machine.guest.run(0, "rmmod mlx4_ib mlx4_core");
    assert!(example.wait().unwrap().success());
    machine.guest.stop().expect_status(0);
}
