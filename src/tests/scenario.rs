//! Reading scenario files.

use crate::fabric::{Members, Partition};
use crate::hca::BlockLoopback;
use crate::lab::Scenario;

#[test]
fn every_setting_of_version_1_is_read() {
    let text = "version = 1\r\n[firmware]\r\nblock_loopback = \"Card\"\r\n[sa]\r\nsend_only_full_member = false\r\n\
                [[partition]]\r\npkey = 0x8001\r\nfull = [0, 2]\r\nlimited = \"ALL\"\r\n[[partition]]\r\npkey = 2\r\n";
    let scenario = Scenario::parse(text).unwrap();
    let nobody = || Members::Nodes(vec![]);
    assert_eq!(
        (
            scenario.block_loopback,
            scenario.policy.send_only_full_member
        ),
        (BlockLoopback::Card, false)
    );
    assert_eq!(
        scenario.policy.partitions,
        [
            Partition::new(1, Members::Nodes(vec![0, 2]), Members::All),
            Partition::new(2, nobody(), nobody())
        ]
    );
    assert_eq!(Scenario::parse("version = 1"), Ok(Scenario::default()));
}

#[test]
fn a_bad_scenario_gets_its_line_and_the_cause() {
    let too_many = String::from_iter((1..70).map(|pkey| format!("[[partition]]\npkey = {pkey}\n")));
    for (body, line, cause) in [
        (
            "[firmware]\nblock_lopback = \"card\"",
            3,
            "did you mean `block_loopback`?",
        ),
        (
            "[firmware]\nblock_loopback = \"all\"",
            3,
            "`sender`, `card`, `ignored`",
        ),
        ("[[partition]]\nfull = [0]", 2, "missing field `pkey`"),
        ("[[partition]]\npkey = 0x8000", 3, "not zero"),
        ("[[partition]]\npkey = 0x10000", 3, "u16"),
        (
            "[[partition]]\npkey = 1\n[[partition]]\npkey = 0x8001",
            5,
            "of its own",
        ),
        (
            "[[partition]]\npkey = 1\nfull = [\"node0\"]",
            4,
            "node numbers",
        ),
        (&too_many, 129, "at most 63"),
    ] {
        let error = Scenario::parse(&format!("version = 1\n{body}")).unwrap_err();
        assert!(
            error.line == line && error.cause.contains(cause),
            "{body:.60}: {error}"
        );
    }
    assert!(
        Scenario::parse("[sa]")
            .unwrap_err()
            .cause
            .contains("version = 1")
    );
    assert!(
        Scenario::parse("version = 2\nnew = 1")
            .unwrap_err()
            .cause
            .contains("not 2")
    );
}
