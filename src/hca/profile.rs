//! The card's identity, as data.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    pub pci: PciIdentity,
    pub firmware: Firmware,
    pub limits: Limits,
    pub caps: BTreeMap<Cap, bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PciIdentity {
    pub vendor_id: u16,
    pub device_id: u16,
    pub subsystem_id: u16,
    pub class: u32,
    pub msix_vectors: u16,
    pub product_name: String,
    pub part_number: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Firmware {
    pub version: [u16; 3],
    pub board_id: String,
    pub vendor_oui: u32,
    pub node_description: String,
    /// Host pages that the firmware asks for. The model leaves them untouched.
    pub pages: u16,
    pub clock_mhz: u16,
    pub port_capability_mask: u32,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub log_max_qps: u8,
    pub log_max_qp_wqes: u8,
    pub log_max_srqs: u8,
    pub log_max_srq_wqes: u8,
    pub log_max_cqs: u8,
    pub log_max_cqes: u8,
    pub log_max_eqs: u8,
    pub log_max_mpts: u8,
    pub log_max_mcgs: u8,
    pub log_max_pds: u8,
    pub log_max_xrcds: u8,
    pub log_max_reads: u8,
    pub log_max_message: u8,
    pub log_max_lso: u8,
    pub log_min_page: u8,
    pub max_send_sges: u8,
    pub max_receive_sges: u8,
    pub ack_delay: u8,
}

/// A capability flag. Its value is 32 × its word's offset in QUERY_DEV_CAP, plus its bit.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
#[repr(usize)]
pub(crate) enum Cap {
    Timestamps = flag(0x3c, 15),
    VepUnicastSteering = flag(0x40, 9),
    VepMulticastSteering = flag(0x40, 10),
    Counters = flag(0x40, 16),
    PortManagementEvents = flag(0x40, 27),
    LargeEqes = flag(0x40, 29),
    LargeCqes = flag(0x40, 30),
    Rc = flag(0x44, 0),
    Uc = flag(0x44, 1),
    Ud = flag(0x44, 2),
    Xrc = flag(0x44, 3),
    Srq = flag(0x44, 6),
    IpoibChecksum = flag(0x44, 7),
    BadPkeyCounter = flag(0x44, 8),
    BadQkeyCounter = flag(0x44, 9),
    BigLsoHeaders = flag(0x44, 15),
    MemoryWindows = flag(0x44, 16),
    PathMigration = flag(0x44, 17),
    Atomics = flag(0x44, 18),
    UdAvPortCheck = flag(0x44, 20),
    UdMulticast = flag(0x44, 21),
    Blueflame = flag(0x4c, 31),
    DeviceManagedSteering = flag(0x74, 15),
    #[serde(rename = "windows_type_2b")]
    WindowsType2b = flag(0x94, 1),
    LocalInvalidate = flag(0x94, 6),
    RemoteInvalidate = flag(0x94, 7),
    #[serde(rename = "windows_type_2")]
    WindowsType2 = flag(0x94, 9),
    ReservedLkey = flag(0x94, 10),
    FastRegistration = flag(0x94, 11),
    UserClock = flag(0xc0, 23),
}

const fn flag(offset: usize, bit: usize) -> usize {
    32 * offset + bit
}

impl Cap {
    /// The byte of QUERY_DEV_CAP that holds the flag, and its mask there.
    pub fn position(self) -> (usize, u8) {
        let (offset, bit) = (self as usize / 32, self as usize % 32);
        (offset + 3 - bit / 8, 1 << (bit % 8))
    }
}

impl Profile {
    pub fn connectx3() -> Self {
        toml::from_str(include_str!("../../fixtures/profiles/connectx3.toml"))
            .expect("the built-in profile is valid")
    }
}
