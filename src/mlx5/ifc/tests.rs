//! The test driver shares the card's layouts, so a wrong offset would cancel out. Here the C compiler
//! holds them to the kernel's header, where one `u8` stands for one bit.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Opcode, caps, context, flow, mailbox, nic, vport};
use crate::layout::{NamedField, Value};

pub(super) struct Declared {
    pub sources: &'static [&'static str],
    pub size: usize,
    pub fields: &'static [NamedField],
    pub nested: &'static [(&'static str, usize)],
}

/// From Debian's `linux-headers-6.12.*-common`.
fn header() -> PathBuf {
    let is_series = |name: &str| name.starts_with("linux-headers-6.12.");
    (std::fs::read_dir("/usr/src")
        .into_iter()
        .flatten()
        .flatten())
    .filter(|entry| entry.file_name().to_str().is_some_and(is_series))
    .map(|entry| entry.path().join("include/linux/mlx5/mlx5_ifc.h"))
    .find(|path| path.exists())
    .expect("/usr/src has no headers of Linux 6.12; `make tools` installs them")
}

/// The first bit of a field, and how many it has.
fn place(field: &NamedField, size: usize) -> (usize, usize) {
    let mut record = vec![0; size];
    field.set(&mut record, u64::MAX).unwrap();
    let is_set = |bit: &usize| record[bit / 8] & 0x80 >> (bit % 8) != 0;
    let bits = Vec::from_iter((0..8 * size).filter(is_set));
    (bits[0], bits.len())
}

/// The compiler's complaints about those of `claims` that are false.
fn refute(claims: &[String]) -> String {
    let mut source = format!("typedef unsigned char u8;\n#include {:?}\n", header());
    for claim in claims {
        writeln!(source, "_Static_assert({claim}, {claim:?});").unwrap();
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-include", "stddef.h", "-xc", "-"])
        .arg("-DBIT(n)=(1UL << (n))")
        .arg("-DBIT_ULL(n)=(1ULL << (n))")
        .arg("-DDECLARE_FLEX_ARRAY(type, name)=type name[0]")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    (compiler.stdin.take().unwrap().write_all(source.as_bytes())).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn fields_and_opcodes_are_where_the_kernels_header_has_them() {
    let mut claims = Vec::new();
    let member = |name: &str| name.to_lowercase().replace("_8b_", "_8B_");
    for record in [
        caps::DECLARED,
        context::DECLARED,
        flow::DECLARED,
        mailbox::DECLARED,
        nic::DECLARED,
        vport::DECLARED,
    ]
    .into_iter()
    .flatten()
    {
        for source in record.sources {
            let c = format!("struct mlx5_ifc_{source}_bits");
            claims.push(format!("sizeof({c}) >= {}", 8 * record.size));
            for field in record.fields {
                let (name, (offset, width)) = (member(field.name), place(field, record.size));
                claims.push(format!("offsetof({c}, {name}) == {offset:#x}"));
                claims.push(format!("sizeof((({c} *)0)->{name}) == {width}"));
            }
            for &(name, offset) in record.nested {
                claims.push(format!(
                    "offsetof({c}, {}) == {:#x}",
                    member(name),
                    8 * offset
                ));
            }
        }
    }
    for (name, opcode) in Opcode::NAMES {
        claims.push(format!("MLX5_CMD_OP_{name} == {opcode:#x}"));
    }
    let complaints = refute(&claims);
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn a_wrong_offset_is_noticed() {
    let claim = "offsetof(struct mlx5_ifc_qpc_bits, pd) == 0x20";
    assert!(refute(&[claim.to_owned()]).contains(claim));
}
