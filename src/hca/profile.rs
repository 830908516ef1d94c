//! The card's identity, as data.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use toml::{Table, Value};

use super::Link;
use crate::hook::Vocabulary;
use crate::mlx4::{self, Mlx4};
use crate::mlx5::{self, Mlx5};
use crate::rdma::{Adapter, Datasheet, MAX_PORTS};

const BUILT_IN: [(&str, &str); 3] = [
    (
        "connectx3",
        include_str!("../../fixtures/profiles/connectx3.toml"),
    ),
    (
        "connectx3-pro",
        include_str!("../../fixtures/profiles/connectx3-pro.toml"),
    ),
    (
        "connectx5",
        include_str!("../../fixtures/profiles/connectx5.toml"),
    ),
];

/// A card's ids, firmware version, ports, limits and capability bits. It prints as TOML.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub(super) datasheet: Datasheet,
    pub(super) family: Family,
}

/// Which driver the card is for, with the `[limits]` and `[caps]` tables in that driver's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Mlx4(mlx4::Capabilities),
    Mlx5(mlx5::Capabilities),
}

impl Profile {
    /// The tables of a profile's TOML.
    pub(crate) const SECTIONS: [&str; 5] = ["pci", "firmware", "ports", "limits", "caps"];

    /// What [`Self::base`] gives, for each family.
    pub(crate) const BASES: [&str; 2] = ["connectx3", "connectx5"];

    /// What both drivers wait for a command, unless the card tells them otherwise.
    pub(crate) const USUAL_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

    /// The names that [`Self::built_in`] takes.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// `connectx3`, `connectx3-pro` or `connectx5`.
    pub fn built_in(name: &str) -> Option<Self> {
        let read = |name: &str| {
            let (_, text) = (BUILT_IN.iter()).find(|(own, _)| own.eq_ignore_ascii_case(name))?;
            Some(text.parse::<Table>().expect("a built-in profile is TOML"))
        };
        // Like a user's file, each is written as changes to the first profile of its family.
        let changes = read(name)?;
        let base = changes.get("profile").and_then(Value::as_str);
        let base = base.unwrap_or(Self::BASES[0]).to_owned();
        let mut table = read(&base)?;
        for (section, fields) in changes {
            if let (Some(Value::Table(own)), Value::Table(fields)) =
                (table.get_mut(&section), fields)
            {
                own.extend(fields);
            }
        }
        Some(Self::from_table(&base, table).expect("a built-in profile is valid"))
    }

    /// The first built-in profile of its family, whose `[limits]` and `[caps]` have the same keys.
    pub fn base(&self) -> &'static str {
        match self.family {
            Family::Mlx4(_) => Self::BASES[0],
            Family::Mlx5(_) => Self::BASES[1],
        }
    }

    fn from_table(base: &str, table: Table) -> Result<Self, toml::de::Error> {
        Ok(Self {
            datasheet: table.clone().try_into()?,
            family: match base == Self::BASES[0] {
                true => Family::Mlx4(table.try_into()?),
                false => Family::Mlx5(table.try_into()?),
            },
        })
    }

    /// Every field, by section, with the capabilities that are off.
    pub(crate) fn to_table(&self) -> Table {
        let mut table = Table::try_from(&self.datasheet).expect("a profile has only TOML's types");
        table.extend(match &self.family {
            Family::Mlx4(capabilities) => capabilities.to_table(),
            Family::Mlx5(capabilities) => capabilities.to_table(),
        });
        table
    }

    /// Changes one field. The error says why the value does not fit.
    #[doc(hidden)]
    pub fn set(&mut self, section: &str, key: &str, value: Value) -> Result<(), String> {
        let mut table = self.to_table();
        let field = table
            .get_mut(section)
            .and_then(|fields| fields.get_mut(key));
        *field.ok_or_else(|| format!("a profile has no {section}.{key}"))? = value;
        let changed = Self::from_table(self.base(), table)
            .map_err(|error| error.message().trim_end().to_owned())?;
        changed.check()?;
        *self = changed;
        Ok(())
    }

    /// How many VFs the card offers.
    pub fn vfs(&self) -> u8 {
        self.datasheet.pci.vfs
    }

    /// Whether its VFs are virtual ports of InfiniBand, which an SM must know of.
    #[doc(hidden)]
    pub fn has_virtual_ports(&self) -> bool {
        matches!(self.family, Family::Mlx5(_))
            && self.vfs() > 0
            && self.datasheet.ports.types.contains(&Link::Ib)
    }

    /// Chooses how many VFs the card offers. The error says why that is too many.
    pub fn set_vfs(&mut self, vfs: u8) -> Result<(), String> {
        let mut changed = self.clone();
        changed.datasheet.pci.vfs = vfs;
        changed.check().map(|()| *self = changed)
    }

    pub(crate) fn vocabulary(&self) -> &'static Vocabulary {
        match self.family {
            Family::Mlx4(_) => Mlx4::VOCABULARY,
            Family::Mlx5(_) => Mlx5::VOCABULARY,
        }
    }

    /// How long the driver waits for a command.
    pub(crate) fn command_timeout(&self) -> Duration {
        let seconds = match &self.family {
            Family::Mlx4(_) => 0,
            Family::Mlx5(capabilities) => capabilities.cmd_exec_to(),
        };
        match seconds {
            0 => Self::USUAL_COMMAND_TIMEOUT,
            seconds => Duration::from_secs(seconds.into()),
        }
    }

    /// Has the card tell its driver to wait so long for a command, if it has a way to.
    #[doc(hidden)]
    pub fn set_command_timeout(&mut self, seconds: u16) {
        if let Family::Mlx5(capabilities) = &mut self.family {
            capabilities.set_cmd_exec_to(seconds);
        }
    }

    /// Gives every port one type, or each port its own. The error says why they do not fit.
    pub fn set_links(&mut self, links: &[Link]) -> Result<(), String> {
        let mut changed = self.clone();
        let types = &mut changed.datasheet.ports.types;
        match links {
            &[link] => types.fill(link),
            _ if links.len() == types.len() => types.copy_from_slice(links),
            _ => {
                return Err(format!(
                    "the card takes one type, or one for each of its ports, of which it has {}",
                    types.len()
                ));
            }
        }
        changed.check().map(|()| *self = changed)
    }

    /// Refuses what the model could not present, or would not be safe with.
    fn check(&self) -> Result<(), String> {
        let Datasheet {
            pci,
            firmware,
            ports,
        } = &self.datasheet;
        let (max_vfs, limits) = match &self.family {
            Family::Mlx4(capabilities) => (mlx4::MAX_VFS, capabilities.ranges()),
            Family::Mlx5(_) if ports.types.len() != 1 || ports.changeable => {
                return Err(
                    "a ConnectX-5 has one port, whose type its driver cannot change".into(),
                );
            }
            Family::Mlx5(capabilities) => (mlx5::MAX_VFS, capabilities.ranges()),
        };
        let length = |text: &String| text.len() as u64;
        let others = [
            ("class", pci.class.into(), 0..=0xff_ffff),
            ("msix_vectors", pci.msix_vectors.into(), 1..=256),
            ("vfs", pci.vfs.into(), 0..=max_vfs.into()),
            (
                "the length of product_name",
                length(&pci.product_name),
                0..=128,
            ),
            (
                "the length of part_number",
                length(&pci.part_number),
                0..=64,
            ),
            ("the length of board_id", length(&firmware.board_id), 0..=16),
            ("min_ack_timeout", firmware.min_ack_timeout.into(), 0..=31),
            ("vendor_oui", firmware.vendor_oui.into(), 0..=0xff_ffff),
            (
                "the length of node_description",
                length(&firmware.node_description),
                0..=64,
            ),
            (
                "the number of types",
                ports.types.len() as u64,
                1..=MAX_PORTS.into(),
            ),
        ];
        match others
            .into_iter()
            .chain(limits)
            .find(|(_, value, range)| !range.contains(value))
        {
            Some((name, _, range)) => Err(format!(
                "{name} goes from {} to {}",
                range.start(),
                range.end()
            )),
            None => Ok(()),
        }
    }
}

impl Default for Profile {
    fn default() -> Self {
        static PARSED: LazyLock<Profile> =
            LazyLock::new(|| Profile::built_in(BUILT_IN[0].0).expect("the name is from the list"));
        PARSED.clone()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = 1")?;
        if self.base() != Self::BASES[0] {
            writeln!(f, "profile = {:?}", self.base())?;
        }
        for (section, fields) in self.to_table() {
            writeln!(f, "\n[{section}]")?;
            for (key, value) in fields.as_table().into_iter().flatten() {
                let is_hex = ["_id", "class", "_oui", "_mask"]
                    .iter()
                    .any(|end| key.ends_with(end));
                match value {
                    Value::Integer(number) if is_hex => writeln!(f, "{key} = {number:#06x}")?,
                    // TOML's own form would take several lines. It reads JSON's, but for a bare DEL.
                    Value::String(text) if text.contains('\n') => {
                        let quoted = serde_json::Value::from(text.as_str()).to_string();
                        writeln!(f, "{key} = {}", quoted.replace('\x7f', r"\u007f"))?;
                    }
                    _ => writeln!(f, "{key} = {value}")?,
                }
            }
        }
        Ok(())
    }
}
