//! Turning on a ConnectX-5's VFs, as an administrator's script would. mlx5_core has no parameter for it.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use super::Function;
use crate::environment::helper;
use crate::{SETTINGS, name, read};

/// A VF reads its address when it is probed, and has none by itself. So the probes come last.
pub fn provide_vfs(pf: &Function, interface: &Path) -> io::Result<()> {
    // The driver may have been loaded again with its VFs still there.
    if read(pf.dir.join("sriov_numvfs")).is_none_or(|count| count != "0") {
        return Ok(());
    }
    let autoprobe = pf.dir.join("sriov_drivers_autoprobe");
    fs::write(&autoprobe, "0")?;
    let enabled = fs::write(pf.dir.join("sriov_numvfs"), SETTINGS.vfs.to_string());
    fs::write(&autoprobe, "1").and(enabled)?;

    let address = read(interface.join("address")).unwrap_or_default();
    let mut ip = helper("ip")
        .args(["-batch", "-"])
        .stdin(Stdio::piped())
        .spawn()?;
    let lines = (1..=SETTINGS.vfs).map(|vf| settings(name(interface), &address, vf));
    (ip.stdin.take().expect("it is piped")).write_all(String::from_iter(lines).as_bytes())?;
    ip.wait()?;

    for vf in 1..=SETTINGS.kept_vfs {
        let device = fs::read_link(pf.vf_dir(vf.into()))?;
        fs::write(pf.dir.join("driver/bind"), name(&device))?;
    }
    Ok(())
}

/// A VF's MAC or GUID is the PF's, with the bit for a local address and its own number in front.
/// An IPoIB address ends with the port's GUID.
fn settings(interface: impl std::fmt::Display, address: &str, vf: u8) -> String {
    let bytes = Vec::from_iter(address.split(':'));
    let own = |len: usize| {
        format!(
            "02:{vf:02x}:{}",
            bytes[bytes.len().saturating_sub(len - 2)..].join(":")
        )
    };
    let values = match bytes.len() {
        6 => vec![format!("mac {}", own(6))],
        _ => vec![
            format!("node_guid {}", own(8)),
            format!("port_guid {}", own(8)),
            "state auto".into(),
        ],
    };
    let line = |value| format!("link set {interface} vf {} {value}\n", vf - 1);
    values.into_iter().map(line).collect()
}
