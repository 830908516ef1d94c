//! What a record means, whichever card has written it.

use serde_json::Value;

use super::Record;
use crate::hca::VOCABULARIES;

/// What is kept of a name from a file, which may be anybody's.
const LONGEST_NAME: usize = 64;

pub fn seconds(micros: u64) -> String {
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

pub fn node_name(node: Option<u64>) -> String {
    node.map_or("fabric".into(), |node| format!("node{node}"))
}

fn name(value: &Value) -> String {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    text.chars()
        .take(LONGEST_NAME)
        .map(|own| if own.is_control() { ' ' } else { own })
        .collect()
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub kind: &'a str,
    pub record: &'a Record,
}

impl<'a> Line<'a> {
    fn get(&self, path: &[&str]) -> Option<&'a Value> {
        let (first, rest) = path.split_first()?;
        rest.iter()
            .try_fold(self.record.get(*first)?, |value, key| value.get(key))
    }

    pub fn number(&self, path: &[&str]) -> Option<u64> {
        self.get(path)?.as_u64()
    }

    pub fn text(&self, path: &[&str]) -> Option<&'a str> {
        self.get(path)?.as_str()
    }

    /// A field's name, or else its number.
    pub fn name(&self, path: &[&str]) -> Option<String> {
        self.get(path).map(name)
    }

    pub fn time(&self) -> u64 {
        self.number(&["time_us"]).unwrap_or(0)
    }

    pub fn node(&self) -> Option<u64> {
        self.number(&["node"])
    }

    /// Such as `RST2INIT_QP`, `send`, `CM REQ` or `port_down`.
    pub fn title(&self) -> String {
        let title = match self.kind {
            "reply" => self.name(&["command"]),
            "mad" => {
                let parts =
                    ["class", "attribute"].map(|key| self.name(&["mad", key]).unwrap_or_default());
                Some(parts.join(" "))
            }
            "inject" => self.name(&["text"]),
            kind => self.name(&[kind]),
        };
        title.unwrap_or_default()
    }

    pub fn qp(&self) -> Option<u64> {
        let is_about_qp = |name: &str| {
            let ends = ["_QP", "_DCT", "_SQ", "_RQ"];
            // ARM_RQ names an SRQ.
            ends.iter().any(|end| name.ends_with(end))
                && !["CONF_SPECIAL_QP", "ARM_RQ"].contains(&name)
        };
        match self.kind {
            "wqe" | "retry" => self.number(&["qpn"]),
            "completion" => self.number(&["cqe", "qpn"]),
            // An mlx4 command has its QP below some flags.
            "command" | "reply" if is_about_qp(self.text(&["command"])?) => {
                Some(self.number(&["modifier"]).or(self.number(&["number"]))? & 0xff_ffff)
            }
            "event" => {
                let name = self.text(&["event"])?;
                self.number(&["eqe", "number"])
                    .filter(|_| VOCABULARIES.iter().any(|own| own.qp_events.contains(&name)))
            }
            _ => None,
        }
    }

    /// The status of a command that has failed, the syndrome of a bad completion, or an event that tells of an error.
    pub fn error(&self) -> Option<String> {
        match self.kind {
            "reply" => self.name(&["status"]).filter(|status| status != "OK"),
            "completion" => self.name(&["cqe", "syndrome"]),
            "event" => self
                .name(&["event"])
                .filter(|name| name.ends_with("ERROR") || name.ends_with("FAILED")),
            "violation" => self.name(&["violation"]),
            _ => None,
        }
    }

    /// The state that it leaves its QP in. `RESET` ends a QP's life.
    pub fn qp_state(&self) -> Option<&'static str> {
        const STATES: [(&str, &str); 14] = [
            ("2INIT_QP", "INIT"),
            ("2RTR_QP", "RTR"),
            ("CREATE_DCT", "RTR"),
            ("2RTS_QP", "RTS"),
            ("SQD_RTS_QP", "RTS"),
            ("2SQD_QP", "SQD"),
            ("2ERR_QP", "ERROR"),
            ("2RST_QP", "RESET"),
            ("DESTROY_QP", "RESET"),
            ("DESTROY_DCT", "RESET"),
            ("CREATE_SQ", "RST"),
            ("CREATE_RQ", "RST"),
            ("DESTROY_SQ", "RESET"),
            ("DESTROY_RQ", "RESET"),
        ];
        match (self.kind, self.error()) {
            ("reply", None) => {
                let command = self.text(&["command"])?;
                Some(STATES.iter().find(|(end, _)| command.ends_with(end))?.1)
            }
            // The reply to MODIFY_SQ or MODIFY_RQ does not name the state.
            ("command", _) if self.text(&["verdict"]).is_none_or(|own| own == "pass") => {
                self.text(&["command"])
                    .filter(|name| name.starts_with("MODIFY_"))?;
                match self
                    .text(&["sqc", "state"])
                    .or(self.text(&["rqc", "state"]))?
                {
                    "RST" => Some("RST"),
                    "RDY" => Some("RDY"),
                    _ => Some("ERROR"),
                }
            }
            ("completion", Some(_)) => Some("ERROR"),
            ("event", Some(name)) if name.starts_with("WQ_") => Some("ERROR"),
            _ => None,
        }
    }

    /// A port, and whether the card has said that it is active or that it is down.
    pub fn port_change(&self) -> Option<(u64, bool)> {
        let change = self
            .text(&["eqe", "subtype"])
            .or(self.text(&["eqe", "sub_type"]));
        // Older traces have the ConnectX-3's numbers.
        let is_active = match (
            self.text(&["event"])?,
            change,
            self.number(&["eqe", "subtype"]),
        ) {
            ("PORT_CHANGE", Some("ACTIVE"), _) | ("PORT_CHANGE", _, Some(4)) => true,
            ("PORT_CHANGE", Some("DOWN"), _) | ("PORT_CHANGE", _, Some(1)) => false,
            _ => return None,
        };
        Some((self.number(&["eqe", "port"])?, is_active))
    }

    /// Those that have acted on it, such as `2` or `2 (slow)`.
    pub fn rules(&self) -> Vec<String> {
        let ids = self
            .get(&["rules"])
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let label = |(index, id)| match self.get(&["rule_names"]).and_then(|names| names.get(index))
        {
            Some(own) if own.is_string() => format!("{} ({})", name(id), name(own)),
            _ => name(id),
        };
        ids.enumerate().map(label).collect()
    }
}
