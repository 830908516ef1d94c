//! `hcasim serve`, with QEMUs started by hand.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::harness::{Finished, Session, VHOST_USER, assert_has};
use crate::suite::Test;

pub fn tests() -> Vec<Test> {
    vec![
        Test::light(
            "serve::the_printed_arguments_attach_a_card",
            printed_arguments,
        ),
        Test::light("serve::unshared_memory_is_explained", unshared_memory),
        Test::light("serve::a_vf_has_a_socket_of_its_own", virtual_functions),
    ]
}

/// Returns the server, and the arguments that it printed for `name`.
fn serve(options: &[&str], name: &str) -> (Session, String) {
    let session = Session::serve(&[&["--dir", "s"], options].concat());
    let printed = session.stdout();
    let (_, rest) = printed.split_once(&format!("{name}: ")).unwrap();
    (session, rest.lines().next().unwrap().to_owned())
}

/// Starts QEMU from a shell, as a user would, and has it answer a monitor command and quit.
fn ask_qemu(arguments: &str, command: &str) -> Finished {
    let attach = if arguments.contains("vfio-user") {
        "vfio-user"
    } else {
        "vhost-user"
    };
    let qemu = Session::start(&["prepare", "--attach", attach])
        .finish()
        .expect_status(0)
        .stdout;
    let script = format!(r#"exec "$0" -nodefaults -display none -S -monitor stdio {arguments}"#);
    let (commands, mut typist) = std::io::pipe().unwrap();
    writeln!(typist, "{command}\nquit").unwrap();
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
    let (mut server, arguments) = serve(&[], "node1");
    for _connection in 0..2 {
        assert_has(
            &ask_qemu(&arguments, "info pci").expect_status(0).stdout,
            "15b3:1003",
        );
    }
    server.signal(Signal::SIGTERM);
    server.finish().expect_status(0);
    assert_eq!(fs::read_dir(server.dir().join("s")).unwrap().count(), 0);
}

fn virtual_functions() {
    for (name, id) in [("node1", "15b3:1003"), ("node1-vf63", "15b3:1004")] {
        let (_server, arguments) = serve(&["--vfs", "63"], name);
        // No firmware has numbered the bus behind the root port, so `info pci` stops there.
        let listed = ask_qemu(&arguments, "info qtree").expect_status(0);
        assert_has(&listed.stdout, &format!("pci id {id}"));
        assert_eq!(listed.stderr, "");
    }
}

fn unshared_memory() {
    let (_server, arguments) = serve(VHOST_USER, "node1");
    let card_only = &arguments[arguments.find("-chardev").unwrap()..];
    let complaint = ask_qemu(&format!("-machine q35 {card_only}"), "info pci")
        .expect_status(1)
        .stderr;
    assert_has(&complaint, "shared");
    assert_has(&complaint, "memory-backend-memfd");
}
