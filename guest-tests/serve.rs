//! `hcasim serve`, with QEMUs started by hand.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::harness::{Finished, Session, assert_has};
use crate::suite::Test;

pub fn tests() -> Vec<Test> {
    vec![
        Test::alone(
            "serve::the_printed_arguments_attach_a_card",
            printed_arguments,
        ),
        Test::alone("serve::unshared_memory_is_explained", unshared_memory),
    ]
}

/// Returns the server, and the arguments that it printed for node 1.
fn serve() -> (Session, String) {
    let session = Session::start(&["serve", "--dir", "s"]);
    session.wait_until("the arguments", || {
        session.stdout().matches('\n').count() == 2
    });
    let arguments = session
        .stdout()
        .split_once("node1: ")
        .unwrap()
        .1
        .trim_end()
        .to_owned();
    (session, arguments)
}

/// Starts QEMU from a shell, as a user would, and has it list its PCI devices and quit.
fn list_devices(arguments: &str) -> Finished {
    let qemu = Session::start(&["prepare"])
        .finish()
        .expect_status(0)
        .stdout;
    let script = format!(r#"exec "$0" -nodefaults -display none -S -monitor stdio {arguments}"#);
    let (commands, mut typist) = std::io::pipe().unwrap();
    typist.write_all(b"info pci\nquit\n").unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, qemu.trim_end()])
        .stdin(Stdio::from(commands));
    let output = shell.output().unwrap();
    Finished {
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

fn printed_arguments() {
    let (mut server, arguments) = serve();
    for _connection in 0..2 {
        assert_has(
            &list_devices(&arguments).expect_status(0).stdout,
            "15b3:1003",
        );
    }
    server.signal(Signal::SIGTERM);
    server.finish().expect_status(0);
    assert_eq!(fs::read_dir(server.dir().join("s")).unwrap().count(), 0);
}

fn unshared_memory() {
    let (_server, arguments) = serve();
    let card_only = &arguments[arguments.find("-chardev").unwrap()..];
    let complaint = list_devices(&format!("-machine q35 {card_only}"))
        .expect_status(1)
        .stderr;
    assert_has(&complaint, "shared");
    assert_has(&complaint, "memory-backend-memfd");
}
