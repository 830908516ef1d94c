//! What is refused before a guest boots, and with which words.

use super::*;

#[test]
fn bad_usage_gives_2_with_the_cause_and_the_cure() {
    let dir = TempDir::new().unwrap();
    let long = "x".repeat(2000);
    let cases: [(&[&str], &[&str]); 17] = [
        (&["run", "--timout", "5"], &["--timout", "--timeout"]),
        (&["run", "--sm", "magic"], &["magic", "opensm, none"]),
        (&["run", "-n", "0"], &["-n", "1.."]),
        (&["run", "-n", "60000"], &["-n", "60000"]),
        (&["run", "--memory", "1M"], &["--memory", "256M"]),
        (&["run", "--memory", "lots"], &["--memory", "256M"]),
        (&["run", "--cpus", "0"], &["--cpus", "1.."]),
        (&["run", "--install", "fio,a;b"], &["a;b", "package name"]),
        (&["run", "--append", &long], &["--append", "at most 1800"]),
        (&["run", "--link", "fc"], &["fc", "ib, eth"]),
        (&["run", "--link", "ib,eth,ib"], &["--link", "it has 2"]),
        (&["run", "ibstat"], &["ibstat", "-- <CMD>"]),
        (&["serve"], &["--dir"]),
        (&["run", "--vfs", "64"], &["--vfs", "0..=63"]),
        (&["run", "--vf-guest", "node0"], &["node0", "raise --vfs"]),
        (&["run", "--vf-guest", "node2"], &["last node is node1"]),
        (&["run", "--vf-guest", "switch0"], &["such as node0"]),
    ];
    for (args, words) in cases {
        assert_ends(&mut hcasim(&dir, args), 2, words);
    }
}

#[test]
fn a_sweep_that_makes_no_sense_gives_2() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("inline.toml"), "version = 1\nrule = []").unwrap();
    for (args, word) in [
        ("--shard 0/2", "K from 1 to N"),
        ("--shard 3/2", "K from 1 to N"),
        ("--shard 2", "K from 1 to N"),
        ("--per-command 0", "`all`"),
        ("--only NOP,SW2HW_QC", "did you mean `SW2HW_"),
        ("--except FOO*", "unknown command"),
        ("--status EXCEED_LIMIT", "did you mean `EXCEED_LIM`"),
        ("--status ok", "from 1 to 0xff"),
        ("--status 0x101", "from 1 to 0xff"),
        ("--node 2", "the last node is node1"),
        ("--junit absent/a.xml", "absent/a.xml"),
        ("--out inline.toml", "inline.toml"),
        ("--scenario inline.toml", "add a [[rule]]"),
    ] {
        let args = format!("sweep {args} -- true");
        assert_ends(
            &mut hcasim(&dir, &Vec::from_iter(args.split(' '))),
            2,
            &[word],
        );
    }
    assert_ends(&mut hcasim(&dir, &["sweep"]), 2, &["<CMD>"]);
}

#[test]
fn a_capture_that_cannot_be_made_gives_2() {
    let dir = TempDir::new().unwrap();
    let args = ["serve", "--dir", ".", "--capture", "absent/wire.pcapng"];
    assert_ends(&mut hcasim(&dir, &args), 2, &["absent/wire.pcapng"]);
}

#[test]
fn an_uplink_that_cannot_be_had_is_explained() {
    let dir = TempDir::new().unwrap();
    let long = format!("connect:{}", "x".repeat(200));
    for (uplink, status, word) in [
        ("eth0", 2, "tap:NAME"),
        ("tap:", 2, "tap:NAME"),
        ("tap:hcasim-absent", 125, "ip tuntap add"),
        ("listen:absent/uplink", 125, "cannot listen"),
        (&long, 125, "too long"),
    ] {
        let args = ["serve", "--dir", ".", "--uplink", uplink];
        assert_ends(&mut hcasim(&dir, &args), status, &[word]);
    }
}

#[test]
fn a_kernel_or_a_build_that_is_none_gives_2() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("bzImage"), "MZ").unwrap();
    for (args, word) in [
        ("--kernel 6.x", "a series such as 6.1"),
        ("--kernel 6", "a series such as 6.1"),
        ("--kernel 6.1.0-50-arm64", "a release such as"),
        ("--kernel node1=", "empty"),
        ("--kernel .", "not a kernel tree"),
        ("--kernel bzImage", "not a Debian package"),
        ("--kernel /dev/zero", "not a Debian package"),
        ("--kernel node2=6.1", "the last node is node1"),
        ("--kernel 6.1 --build", "build tree"),
        ("--module node2=a.ko", "the last node is node1"),
        ("--rdma-core .", "libibverbs.so.1"),
        ("--gdb a --gdb node0=b", "two sockets"),
        ("--gdb-wait", "--gdb <"),
    ] {
        let args = Vec::from_iter(["run"].into_iter().chain(args.split(' ')));
        assert_ends(&mut hcasim(&dir, &args), 2, &[word]);
    }
}

#[test]
fn a_tree_that_cannot_be_a_guest_gives_125_for_git_bisect() {
    let dir = TempDir::new().unwrap();
    let fragment = include_str!("../../fixtures/kernel/debug.config");
    let complete = format!("{fragment}CONFIG_X86_64=y\n");
    let lacking = complete
        .replace("CONFIG_9P_FS", "#")
        .replace("CONFIG_MLX4_INF", "#")
        .replace("CONFIG_MLX5_INF", "#");
    for (config, words) in [
        (lacking, ["CONFIG_9P_FS=", "CONFIG_MLX4_INFINIBAND="]),
        (complete, ["bzImage is not built", "--build"]),
    ] {
        fs::write(dir.path().join(".config"), config).unwrap();
        assert_ends(&mut hcasim(&dir, &["run", "--kernel", "."]), 125, &words);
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
fn options_that_do_not_fit_the_fabric_give_2() {
    let dir = TempDir::new().unwrap();
    fs::write(
        dir.path().join("pair"),
        "Ca 2 \"a\"\n[1] \"b\"[1]\nCa 2 \"b\"\nCa 2 \"loose\"",
    )
    .unwrap();
    fs::write(
        dir.path().join("s"),
        "version = 1\n[[partition]]\npkey = 1\nfull = [2]",
    )
    .unwrap();
    for (args, words) in [
        ("--topology pair -n 4", "only 3"),
        (
            "--topology pair -n 3",
            "guest 2 takes a CA that has no cable",
        ),
        ("--topology pair --sm builtin", "runs in a switch"),
        ("--scenario s", "names node 2"),
        ("--scenario s --sm opensm", "for the built-in SM"),
        (
            "--profile connectx5 --vfs 1 --sm opensm",
            "OpenSM does not know",
        ),
    ] {
        assert_ends(hcasim(&dir, &["run"]).args(args.split(' ')), 2, &[words]);
    }
}

#[test]
fn vfio_user_says_what_it_cannot_do() {
    let dir = TempDir::new().unwrap();
    for (line, cause) in [
        ("run --attach vfio-user --vfs 1", "SR-IOV"),
        ("run --attach node1=VFIO-user --iommu", "--iommu"),
        ("serve --dir s --attach vfio-user --vfs 1", "SR-IOV"),
        ("run --attach vfio", "vhost-user or vfio-user"),
        ("run --attach node2=vfio-user", "last node is node1"),
    ] {
        assert_ends(
            &mut hcasim(&dir, &Vec::from_iter(line.split(' '))),
            2,
            &[cause],
        );
    }
}

#[test]
fn nothing_to_run_is_no_pass() {
    let dir = TempDir::new().unwrap();
    for args in [
        &["run", "--"][..],
        &["run", "--", ""],
        &["sweep", "--", " "],
        &["exec", "node0", "--"],
    ] {
        assert_ends(&mut hcasim(&dir, args), 2, &["CMD is empty"]);
    }
    assert_ends(
        hcasim(&dir, &["run"]).stdin(Stdio::null()),
        2,
        &["nothing to run"],
    );
    assert_ends(
        &mut hcasim(&dir, &["test", "."]),
        2,
        &["there is no test here"],
    );
    assert_ends(
        &mut hcasim(&dir, &["exec", "node0"]),
        125,
        &["no run was started"],
    );
}

#[test]
fn a_bad_test_is_named_before_any_boot() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("flap");
    for (options, mode, cause) in [
        ("-n 1", 0o644, "not executable"),
        ("-n 999", 0o755, "-n <N>"),
        ("--scenario gone.toml", 0o755, "gone.toml"),
        (
            "--trace flap",
            0o755,
            "both a test and an output of --trace",
        ),
    ] {
        fs::write(&path, format!("#!/bin/sh\n# hcasim: {options}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        assert_ends(&mut hcasim(&dir, &["test", "."]), 2, &["flap: ", cause]);
    }
}
