//! The card's identity, as data.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    pub pci: PciIdentity,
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

impl Profile {
    pub fn connectx3() -> Self {
        toml::from_str(include_str!("../../fixtures/profiles/connectx3.toml"))
            .expect("the built-in profile is valid")
    }
}
