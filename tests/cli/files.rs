//! `check` and `profile`, and the limits on what they read.

use super::*;

#[test]
fn check_counts_a_topology_and_names_the_line_of_a_fault() {
    let dir = TempDir::new().unwrap();
    let good = "Switch 8 \"s\"\r\n[1] \"a\"[1]\r\nHca 2 \"a\"\r\n";
    let utf16 = Vec::from_iter(
        format!("\u{feff}{good}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    for (contents, status, words) in [
        (good.as_bytes(), 0, "1 switches, 1 CAs, 1 links\n"),
        (&utf16, 0, "1 switches, 1 CAs, 1 links\n"),
        (
            b"Switch 8 \"s\"\n[1] \"b\"[1]",
            2,
            "file: line 2: no node is named",
        ),
        (b"version = 1\n[[partition]]\npkey = 1", 0, "1 partitions"),
        (
            b"version = 1\n[partitions]",
            2,
            "file: line 2: unknown field",
        ),
    ] {
        fs::write(dir.path().join("file"), contents).unwrap();
        assert_ends(&mut hcasim(&dir, &["check", "file"]), status, &[words]);
    }
    assert_ends(
        &mut hcasim(&dir, &["check", "absent"]),
        2,
        &["absent: No such file"],
    );
    assert_ends(&mut hcasim(&dir, &["check", "/dev/zero"]), 2, &["16 MiB"]);
}

#[test]
fn check_draws_with_graphviz() {
    let dir = TempDir::new().unwrap();
    fs::write(
        dir.path().join("file"),
        "Switch 8 \"<s> & co\u{ffff}\u{1}\"\n[1] \"a\"[1]\nHca 2 \"a\"",
    )
    .unwrap();
    let mut command = hcasim(&dir, &["check", "file", "--svg", "out.svg"]);
    assert_ends(&mut command, 125, &["install the package graphviz"]);
    assert_ends(command.env("PATH", "/usr/bin"), 0, &["1 links"]);
    let drawing = fs::read_to_string(dir.path().join("out.svg")).unwrap();
    assert!(drawing.contains(">&lt;s&gt; &amp; co</text>"), "{drawing}");
}

#[test]
fn profiles_are_found_by_name_and_from_their_scenario() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("lab")).unwrap();
    for (name, text) in [
        (
            "lab/card.toml",
            "profile = 'connectx3-pro'\ncaps.xrc = false",
        ),
        ("lab/case.toml", "profile = 'card.toml'\ncaps.xrc = true"),
        ("vfs.toml", "pci.vfs = 2"),
        ("cx3.toml", "caps.memory_windows = false"),
        (
            "far.toml",
            "[[rule]]\nnode = 5\nwhen.mad = 'any'\nthen.drop = true",
        ),
    ] {
        fs::write(dir.path().join(name), format!("version = 1\n{text}")).unwrap();
    }
    for (args, status, words) in [
        ("profile list", 0, "connectx3\nconnectx3-pro\nconnectx5\n"),
        ("profile show", 0, "device_id = 0x1003\n"),
        ("profile show lab/card.toml", 0, "device_id = 0x1007\n"),
        ("profile show lab/card.toml", 0, "\nxrc = false\n"),
        ("check lab/case.toml", 0, "profile: xrc = true\n"),
        ("run --profile connectx4", 2, "connectx3-pro, connectx5"),
        ("profile show connectx5", 0, "profile = \"connectx5\"\n"),
        ("run --profile node2=connectx5", 2, "the last node is node1"),
        (
            "run --profile node1=connectx5 --link ib,eth",
            2,
            "of which it has 1",
        ),
        (
            "run --profile node1=vfs.toml",
            2,
            "node0 has 0 and node1 has 2",
        ),
        (
            "sweep --profile connectx5 --only SW2HW_CQ -- true",
            2,
            "`SW2HW_CQ` is another card's command",
        ),
        (
            "run --profile connectx5 --scenario cx3.toml",
            2,
            "cx3.toml: line 2: this is for a connectx3, and the card is a connectx5",
        ),
        (
            "run --profile far.toml",
            2,
            "far.toml: line 2: unknown field `rule`",
        ),
        (
            "run --scenario far.toml",
            2,
            "far.toml: line 2: the rule is for node 5",
        ),
        ("run --trace absent/t", 2, "absent/t: No such file"),
        (
            "run --trace t --trace-filter evnt",
            2,
            "did you mean `event`?",
        ),
        ("trace show far.toml", 2, "far.toml: line 1: "),
    ] {
        assert_ends(hcasim(&dir, &[]).args(args.split(' ')), status, &[words]);
    }
}

#[test]
fn a_string_with_line_ends_stays_on_its_line() {
    let dir = TempDir::new().unwrap();
    let field = r#"node_description = "a\nb\u007f""#;
    fs::write(
        dir.path().join("a.toml"),
        format!("version = 1\n[firmware]\n{field}"),
    )
    .unwrap();
    let print = |args| String::from_utf8(hcasim(&dir, args).output().unwrap().stdout).unwrap();
    assert_eq!(
        print(&["check", "a.toml"]),
        format!("a scenario with 0 partitions\nprofile: {field}\n")
    );
    let shown = print(&["profile", "show", "a.toml"]);
    fs::write(dir.path().join("b.toml"), &shown).unwrap();
    assert_eq!(print(&["profile", "show", "b.toml"]), shown);
}

#[test]
fn an_input_past_a_limit_is_refused_in_little_memory() {
    let dir = TempDir::new().unwrap();
    let lines = |count, line: fn(usize) -> String| String::from_iter((0..count).map(line));
    let rule = "[[rule]]\nwhen.command = 'NOP'\nthen.count = true\n";
    let (toml, draw) = ("check file.toml", "check file --svg out.svg");
    for (args, text, word) in [
        (toml, rule.repeat(300_000), "512 KiB"),
        (toml, rule.repeat(10_000), "8192 keys"),
        (
            toml,
            format!("a = [{}]", "{a.a.a.a.a.a.a=1},".repeat(29_000)),
            "at most",
        ),
        (
            toml,
            format!("a = [{}]", "1,".repeat(40_000)),
            "32768 entries",
        ),
        (
            toml,
            lines(513, |n| format!("a{n} = 1\n")),
            "512 keys in a table",
        ),
        (
            toml,
            format!("{} = 1", "_".repeat(129)),
            "128 bytes in a key",
        ),
        (toml, format!("a = '{}'", "_".repeat(4097)), "4096 bytes"),
        ("profile show file", "#".repeat(600_000), "512 KiB"),
        ("check file", "\n".repeat(300_000), "262144 lines"),
        ("check file", "x".repeat(5000), "4096 bytes"),
        ("trace show file", " ".repeat(300_000), "256 KiB"),
        ("ctl rule add file file file", "x".repeat(60_000), "100 KiB"),
        (
            draw,
            lines(1025, |n| format!("Ca 2 \"{n}\"\n")),
            "at most 1024 nodes",
        ),
    ] {
        let args = Vec::from_iter(args.split(' '));
        let name = args.iter().find(|word| word.starts_with("file")).unwrap();
        fs::write(dir.path().join(name), text).unwrap();
        let mut command = Command::new("sh");
        let limited = [
            "-c",
            r#"ulimit -d 204800 && exec "$0" "$@""#,
            env!("CARGO_BIN_EXE_hcasim"),
        ];
        assert_ends(
            command.args(limited).args(args).current_dir(&dir),
            2,
            &[word],
        );
    }
    assert!(!dir.path().join("out.svg").exists());
}
