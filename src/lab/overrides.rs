//! The tables of a scenario or a profile that change a profile's fields.

use toml::Value;

use super::names;
use super::reader::{Item, Result, Table};
use crate::hca::Profile;

/// Each is a section, a key, and a value as TOML, that a profile has accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides(Vec<(&'static str, String, String)>);

impl Overrides {
    /// `others` are keys of `[firmware]` that the caller reads.
    pub fn read(file: &Table, others: &[&str]) -> Result<Self> {
        let (mut profile, mut overrides) = (Profile::default(), Vec::new());
        let sections = profile.to_table();
        for section in Profile::SECTIONS {
            let Some(given) = file.get(section) else {
                continue;
            };
            let fields = Vec::from_iter(sections[section].as_table().into_iter().flatten());
            let others = others.iter().copied().filter(|_| section == "firmware");
            let given = given.table(&Vec::from_iter(
                fields.iter().map(|(key, _)| key.as_str()).chain(others),
            ))?;
            for (key, old) in fields {
                let Some(item) = given.get(key) else { continue };
                let value = like(old, &item)?;
                overrides.push((section, key.clone(), value.to_string()));
                profile
                    .set(section, key, value)
                    .map_err(|cause| item.refuse(format!("`{key}`: {cause}")))?;
            }
        }
        Ok(Self(overrides))
    }

    pub fn apply(&self, profile: &mut Profile) {
        for (section, key, value) in &self.0 {
            let value = value.parse().expect("it was printed as TOML");
            profile
                .set(section, key, value)
                .expect("what a field may hold does not depend on the others");
        }
    }
}

/// Reads `item` as the type that `old` has.
fn like(old: &Value, item: &Item) -> Result<Value> {
    Ok(match old {
        Value::Boolean(_) => item.flag()?.into(),
        Value::Integer(_) => item.number::<u32>()?.into(),
        Value::Array(list) if list[0].is_str() => {
            let link = |item: &Item| {
                item.word(
                    "port type",
                    &[
                        ("ib", "ib"),
                        ("eth", "eth"),
                        ("infiniband", "ib"),
                        ("ethernet", "eth"),
                    ],
                )
            };
            item.list()
                .iter()
                .map(link)
                .collect::<Result<Vec<_>>>()?
                .into()
        }
        Value::Array(_) => {
            let numbers = match item.as_text() {
                Some(dotted) => Vec::from_iter(dotted.split('.').map(names::number)),
                None => Vec::from_iter(item.list().iter().map(Item::as_number)),
            };
            let parts: Option<Vec<u32>> = numbers
                .into_iter()
                .map(|number| number?.try_into().ok())
                .collect();
            parts
                .filter(|parts| parts.len() == 3)
                .ok_or_else(|| item.wanted(r#"three numbers, as in "2.42.5000""#))?
                .into()
        }
        _ => item.text()?.into(),
    })
}
