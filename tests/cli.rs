//! What the command says when it cannot do as asked. No guest is booted.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

/// hcasim with an empty cache, and no tools with which to fill it.
fn hcasim(dir: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    command.args(args).current_dir(dir).env_clear();
    command
        .env("XDG_CACHE_HOME", dir.path())
        .env("PATH", dir.path());
    command
}

#[track_caller]
fn assert_ends(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{text}");
    for word in words {
        assert!(
            text.contains(word),
            "{word:?} is not in the answer to {command:?}:\n{text}"
        );
    }
}

/// A QEMU that knows one device, and can do nothing but say so.
fn fake_qemu(dir: &TempDir, device: &str) -> std::path::PathBuf {
    let path = dir.path().join("qemu");
    // Written by a child: a file that this process has open for writing while another test forks
    // cannot be executed.
    let script = format!("#!/bin/sh\necho 'name \"{device}\", bus PCI'");
    let mut writer = Command::new("sh");
    writer
        .args(["-c", r#"echo "$1" >"$0""#])
        .arg(&path)
        .arg(script);
    assert!(writer.status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn bad_usage_gives_2_with_the_cause_and_the_cure() {
    let dir = TempDir::new().unwrap();
    let long = "x".repeat(2000);
    let cases: [(&[&str], &[&str]); 11] = [
        (&["run", "--timout", "5"], &["--timout", "--timeout"]),
        (&["run", "--sm", "magic"], &["magic", "opensm, none"]),
        (&["run", "-n", "0"], &["-n", "1.."]),
        (&["run", "-n", "60000"], &["-n", "60000"]),
        (&["run", "--memory", "1M"], &["--memory", "256M"]),
        (&["run", "--memory", "lots"], &["--memory", "256M"]),
        (&["run", "--cpus", "0"], &["--cpus", "1.."]),
        (&["run", "--install", "fio,a;b"], &["a;b", "package name"]),
        (&["run", "--append", &long], &["--append", "at most 1800"]),
        (&["run", "ibstat"], &["ibstat", "-- <CMD>"]),
        (&["serve"], &["--dir"]),
    ];
    for (args, words) in cases {
        assert_ends(&mut hcasim(&dir, args), 2, words);
    }
}

#[test]
fn a_working_directory_that_would_hide_the_guest_is_refused() {
    let dir = TempDir::new().unwrap();
    assert_ends(
        hcasim(&dir, &["run", "--", "true"]).current_dir("/"),
        2,
        &["another directory"],
    );
}

#[test]
fn a_missing_qemu_is_explained() {
    let dir = TempDir::new().unwrap();
    let mut run = hcasim(&dir, &["run", "--", "true"]);
    run.env("HCASIM_QEMU", dir.path().join("absent"));
    assert_ends(
        &mut run,
        125,
        &["absent", "no such program", "unset HCASIM_QEMU"],
    );
}

#[test]
fn a_qemu_without_the_device_is_explained() {
    let dir = TempDir::new().unwrap();
    let mut run = hcasim(&dir, &["run", "--", "true"]);
    run.env("HCASIM_QEMU", fake_qemu(&dir, "e1000"));
    assert_ends(
        &mut run,
        125,
        &["no vhost-user-pcidev device", "qemu/build.sh"],
    );
}

#[test]
fn a_missing_image_tool_is_explained() {
    let dir = TempDir::new().unwrap();
    let mut run = hcasim(&dir, &["run", "--", "true"]);
    run.env("HCASIM_QEMU", fake_qemu(&dir, "vhost-user-pcidev"));
    assert_ends(&mut run, 125, &["apt-get install mmdebstrap"]);
}

#[test]
fn doctor_names_what_is_missing() {
    let dir = TempDir::new().unwrap();
    let words = [
        "missing  mmdebstrap",
        "sudo apt-get install",
        "erofs-utils",
        "hcasim prepare",
    ];
    assert_ends(&mut hcasim(&dir, &["doctor"]), 1, &words);
}
