//! Comparing `ibnetdiscover`'s output with a topology file. It shares no code with hcasim's reader,
//! so that a misreading cannot cancel out.

use std::collections::{BTreeMap, BTreeSet};

/// A node's name, and a port of it.
type End = (String, u8);

#[derive(Debug, Default)]
struct Node {
    name: String,
    /// Whatever the text states: type, port count, description, IDs and GUIDs.
    facts: BTreeMap<String, String>,
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// Each cable from both ends, with the rates stated for it, such as `4xQDR`, or `4x` alone.
    cables: BTreeMap<(End, End), BTreeSet<String>>,
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

impl Graph {
    fn read(text: &str) -> Self {
        let (mut graph, mut facts) = (Self::default(), BTreeMap::new());
        for line in text.lines().map(str::trim) {
            let (body, comment) = line.split_once('#').unwrap_or((line, ""));
            let words = Vec::from_iter(body.split_whitespace());
            if body.starts_with('[') {
                graph.read_cable(body, comment);
            } else if let [kind @ ("Switch" | "Ca" | "Hca" | "Rt"), ports, ..] = words[..] {
                let name = between(body, '"', '"').unwrap();
                let description = between(comment, '"', '"').unwrap_or(name);
                for (key, value) in [
                    ("type", &*kind.replace("Hca", "Ca")),
                    ("ports", ports),
                    ("description", description),
                ] {
                    facts.insert(key.to_owned(), value.to_owned());
                }
                graph.nodes.push(Node {
                    name: name.to_owned(),
                    facts: std::mem::take(&mut facts),
                });
            } else if let Some((key, value)) = body.split_once("=0x") {
                let value = value.split('(').next().unwrap().trim();
                facts.insert(key.to_owned(), value.trim_start_matches('0').to_owned());
            }
        }
        graph
    }

    fn read_cable(&mut self, body: &str, comment: &str) {
        let [near, peer, far] = Vec::from_iter(body.split('"'))[..] else {
            panic!("not a cable: {body}");
        };
        let port = |text| between(text, '[', ']').unwrap().parse::<u8>().unwrap();
        let node = self.nodes.last_mut().unwrap();
        if let Some(guid) = between(near, '(', ')') {
            let guid = guid.trim_start_matches('0').to_owned();
            node.facts.insert(format!("port {} GUID", port(near)), guid);
        }
        let width = far
            .split_whitespace()
            .find_map(|word| Some(format!("{}x", word.strip_prefix("w=")?)));
        let last_word = comment.split_whitespace().last();
        let rate = width.or(last_word
            .filter(|word| word.contains('x') && word.contains("DR"))
            .map(str::to_owned));
        let ends = [
            (node.name.clone(), port(near)),
            (peer.to_owned(), port(far)),
        ];
        for (from, to) in [(0, 1), (1, 0)] {
            let cable = (ends[from].clone(), ends[to].clone());
            self.cables.entry(cable).or_default().extend(rate.clone());
        }
    }

    /// Guests take the first CAs, and each has a ConnectX-3 with a description of its own.
    fn place_guests(&mut self, guests: usize) {
        let cas = self
            .nodes
            .iter_mut()
            .filter(|node| node.facts["type"] == "Ca");
        for (number, node) in cas.take(guests).enumerate() {
            node.facts.extend([
                ("description".into(), format!("node{number} mlx4_0")),
                ("ports".into(), "2".into()),
                ("vendid".into(), "2c9".into()),
                ("devid".into(), "1003".into()),
            ]);
            for ((near, far), rates) in &mut self.cables {
                let is_too_fast = |rate: &String| {
                    ["EDR", "HDR", "NDR", "8x", "12x"]
                        .iter()
                        .any(|part| rate.contains(part))
                };
                if [&near.0, &far.0].contains(&&node.name) && rates.iter().any(is_too_fast) {
                    rates.clear();
                }
            }
        }
    }
}

pub fn assert_same(file: &str, printed: &str, guests: usize) {
    let (mut want, got) = (Graph::read(file), Graph::read(printed));
    want.place_guests(guests);
    assert!(!want.cables.is_empty());
    assert_eq!(got.nodes.len(), want.nodes.len(), "{printed}");

    // A name that is not made of a GUID comes back as the description.
    let mut names = BTreeMap::new();
    for node in &want.nodes {
        let described = |found: &&Node| found.facts["description"] == node.facts["description"];
        let found = (got.nodes.iter().find(|found| found.name == node.name))
            .or_else(|| got.nodes.iter().find(described))
            .unwrap_or_else(|| panic!("{node:?} is not in:\n{printed}"));
        for (key, value) in &node.facts {
            assert_eq!(found.facts.get(key), Some(value), "{key} of {}", node.name);
        }
        names.insert(&node.name, &found.name);
    }

    let renamed = |(name, port): &End| (names[name].clone(), *port);
    let cables = (want.cables.iter()).map(|((a, b), rates)| ((renamed(a), renamed(b)), rates));
    let cables = BTreeMap::from_iter(cables);
    assert_eq!(
        Vec::from_iter(got.cables.keys()),
        Vec::from_iter(cables.keys())
    );
    for (cable, stated) in cables {
        // A file may state another rate at each end; a link has one.
        let [rate] = Vec::from_iter(&got.cables[&cable])[..] else {
            panic!("{cable:?} has the rates {:?}", got.cables[&cable]);
        };
        let fits = |own: &String| own == rate || own.ends_with('x') && rate.starts_with(own);
        assert!(
            stated.is_empty() || stated.iter().any(fits),
            "{cable:?} is {rate}, not {stated:?}"
        );
    }
}
