//! Scenario files.

use std::ops::Range;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::fabric::{Members, Partition, Policy};
use crate::hca::BlockLoopback;
use crate::ib::PKey;

const VERSION: u32 = 1;
/// Both copies of each key, and of the default one, must fit a table of 128.
const MAX_PARTITIONS: usize = 63;

/// Why a scenario was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct ScenarioError {
    /// Counted from 1.
    pub line: usize,
    /// In words.
    pub cause: String,
}

/// How a fabric departs from the ordinary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scenario {
    /// For every card.
    pub block_loopback: BlockLoopback,
    /// For the built-in SM.
    pub policy: Policy,
}

/// Read first, since a later version may have keys that this one does not know.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    firmware: Firmware,
    #[serde(default)]
    sa: Sa,
    #[serde(default)]
    partition: Vec<PartitionEntry>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Firmware {
    #[serde(deserialize_with = "any_case")]
    block_loopback: BlockLoopback,
}

fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(word: D) -> Result<T, D::Error> {
    T::deserialize(
        String::deserialize(word)?
            .to_lowercase()
            .into_deserializer(),
    )
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sa {
    send_only_full_member: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PartitionEntry {
    pkey: Spanned<u16>,
    full: Option<Spanned<toml::Value>>,
    limited: Option<Spanned<toml::Value>>,
}

impl Scenario {
    /// Reads a scenario's TOML.
    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        let refuse = |span: Range<usize>, cause: &str| ScenarioError {
            line: 1 + text
                .bytes()
                .take(span.start)
                .filter(|&byte| byte == b'\n')
                .count(),
            cause: cause.trim_end().replace('\n', "; "),
        };
        let invalid =
            |error: toml::de::Error| refuse(error.span().unwrap_or_default(), error.message());
        let version = toml::from_str::<Versioned>(text).map_err(invalid)?.version;
        if let Some(version) = version
            .as_ref()
            .filter(|version| *version.get_ref() != VERSION)
        {
            return Err(refuse(
                version.span(),
                &format!(
                    "this hcasim reads scenarios of version {VERSION}, not {}",
                    version.get_ref()
                ),
            ));
        }
        let file: File = toml::from_str(text).map_err(invalid)?;
        version.ok_or_else(|| {
            refuse(
                0..0,
                &format!("a scenario starts with `version = {VERSION}`"),
            )
        })?;

        let mut partitions: Vec<Partition> = Vec::new();
        for entry in file.partition {
            let members = |list: Option<Spanned<toml::Value>>| match list {
                None => Ok(Members::Nodes(Vec::new())),
                Some(list)
                    if list
                        .get_ref()
                        .as_str()
                        .is_some_and(|word| word.eq_ignore_ascii_case("all")) =>
                {
                    Ok(Members::All)
                }
                Some(list) => {
                    (list.get_ref().clone().try_into().map(Members::Nodes)).map_err(|_| {
                        refuse(
                            list.span(),
                            r#"members are "all", or node numbers such as [0, 2]"#,
                        )
                    })
                }
            };
            let pkey = PKey(*entry.pkey.get_ref()).partition();
            if pkey == 0 || partitions.iter().any(|other| other.pkey == pkey) {
                return Err(refuse(
                    entry.pkey.span(),
                    "each partition needs a P_Key of its own, whose low 15 bits are not zero",
                ));
            }
            if partitions.len() == MAX_PARTITIONS {
                return Err(refuse(
                    entry.pkey.span(),
                    &format!("a scenario has at most {MAX_PARTITIONS} partitions"),
                ));
            }
            partitions.push(Partition::new(
                pkey,
                members(entry.full)?,
                members(entry.limited)?,
            ));
        }
        let policy = Policy {
            partitions,
            send_only_full_member: file.sa.send_only_full_member.unwrap_or(true),
        };
        Ok(Self {
            block_loopback: file.firmware.block_loopback,
            policy,
        })
    }
}
