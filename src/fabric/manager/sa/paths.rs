//! Path records (15.2.5.16): one for each pair of ports that share a partition. Where the
//! specification leaves a choice, the answer is OpenSM's (`osm_sa_path_record.c`).

use super::admission::LINK_LOCAL;
use super::{Administrator, MAX_RECORDS, Query, Selector, TIMEOUT};
use crate::fabric::manager::subnet::PortId;
use crate::ib::attributes::PortInfo;
use crate::ib::mad::Status;
use crate::ib::sa::{self, McMemberRecord, PathRecord};
use crate::ib::{Gid, Lid, Mtu, PKey, SaRate};
use crate::layout::Layout;

use PathRecord as R;

const SERVICE_ID: u64 = 3;
const DGID: u64 = 1 << 2;
const SGID: u64 = 1 << 3;
const DLID: u64 = 1 << 4;
const SLID: u64 = 1 << 5;
const RAW_TRAFFIC: u64 = 1 << 6;
const FLOW_LABEL: u64 = 1 << 8;
const HOP_LIMIT: u64 = 1 << 9;
const TCLASS: u64 = 1 << 10;
const NUMB_PATH: u64 = 1 << 12;
const PKEY: u64 = 1 << 13;
const SL: u64 = 1 << 15;
/// Each with its selector.
const MTU: u64 = 3 << 16;
const RATE: u64 = 3 << 18;
const LIFE: u64 = 3 << 20;

pub(super) fn names_both_ends(query: &Query) -> bool {
    query.mask & (SGID | SLID) != 0 && query.mask & (DGID | DLID) != 0
}

/// How a query names one end of its paths.
#[derive(Clone, Copy)]
struct End {
    gid: Option<Gid>,
    lid: Option<Lid>,
}

fn ends(query: &Query, asked: &PathRecord) -> [End; 2] {
    [
        (SGID, R::SGID_PREFIX, R::SGID_GUID, SLID, R::SLID),
        (DGID, R::DGID_PREFIX, R::DGID_GUID, DLID, R::DLID),
    ]
    .map(|(by_gid, prefix, guid, by_lid, lid)| End {
        gid: query.has_all(by_gid).then(|| Gid {
            prefix: asked.get(prefix),
            guid: asked.get(guid),
        }),
        lid: query.has_all(by_lid).then(|| asked.get(lid)),
    })
}

fn exactly(record: PathRecord, mtu: u8, rate: SaRate, life: u8) -> PathRecord {
    [R::MTU_SELECTOR, R::RATE_SELECTOR, R::LIFE_SELECTOR]
        .into_iter()
        .fold(record, |record, field| {
            record.with(field, Selector::Exactly)
        })
        .with(R::MTU, mtu)
        .with(R::RATE, rate)
        .with(R::LIFE, life)
}

impl Administrator<'_> {
    pub(super) fn paths(&self, query: &Query, client: Lid) -> Result<Vec<Vec<u8>>, Status> {
        let asked: PathRecord = query.record();
        if query.has_all(RATE) && !asked.get(R::RATE).exists()
            || query.has_all(MTU) && Mtu::from_code(asked.get(R::MTU)).is_none()
        {
            return Err(sa::REQUEST_INVALID);
        }
        if query.mask & SERVICE_ID != 0 && !query.has_all(SERVICE_ID) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        let [source, target] = ends(query, &asked);
        let mut paths = match target.gid.filter(|gid| gid.prefix >> 56 == 0xff) {
            Some(mgid) => {
                let path = self.path_to_group(query, &asked, source, mgid);
                Vec::from_iter(path.map(|path| path.0.to_vec()))
            }
            None => self.unicast_paths(query, &asked, [source, target], client)?,
        };
        // A Get asks for one path, however many there are.
        if !query.is_for_table {
            paths.truncate(1);
        } else if query.has_all(NUMB_PATH) && asked.get(R::NUMB_PATH) == 0 {
            paths.clear();
        }
        Ok(paths)
    }

    fn unicast_paths(
        &self,
        query: &Query,
        asked: &PathRecord,
        ends: [End; 2],
        client: Lid,
    ) -> Result<Vec<Vec<u8>>, Status> {
        // A name that nobody has is no error: there is just no such path.
        let ([Some(sources), Some(targets)], Some(client)) = (
            ends.map(|end| self.ports_named(end)),
            self.subnet.with_lid(client),
        ) else {
            return Ok(Vec::new());
        };
        let (mut sources, mut targets) = (sources?, targets?);
        if sources.len() * targets.len() > MAX_RECORDS {
            return Err(sa::NO_RESOURCES);
        }
        // A client learns nothing of ports that it could not reach itself.
        for ports in [&mut sources, &mut targets] {
            query.charge(ports.len());
            ports.retain(|&port| port == client || self.shared_pkey(client, port, None).is_some());
        }
        let pairs = sources
            .iter()
            .flat_map(|&from| targets.iter().map(move |&to| (from, to)));
        Ok(query.search(pairs, |(from, to)| {
            Some(self.path(query, asked, from, to)?.0.to_vec())
        }))
    }

    /// One port, or all if the end has no name. `None` if a name is unknown, and an error if its
    /// two names are of different ports.
    fn ports_named(&self, end: End) -> Option<Result<Vec<PortId>, Status>> {
        let by_gid = end.gid.map(|gid| {
            let is_link_local = gid.prefix >> 54 == Gid::LINK_LOCAL_PREFIX >> 54;
            self.port_of(gid.guid).filter(|_| is_link_local)
        });
        let by_lid = end.lid.map(|lid| self.subnet.with_lid(lid));
        let named: Option<Vec<PortId>> = by_gid.into_iter().chain(by_lid).collect();
        Some(match named?[..] {
            [] => Ok(self.subnet.end_ports.clone()),
            [one, other] if one != other => Err(sa::REQUEST_INVALID),
            [port, ..] => Ok(vec![port]),
        })
    }

    /// A key of `from` that `to` accepts, in the partition of `asked` or else in any.
    fn shared_pkey(&self, from: PortId, to: PortId, asked: Option<PKey>) -> Option<PKey> {
        let theirs = self.pkeys(to);
        let shared = self.pkeys(from).into_iter().filter(|own| {
            asked.is_none_or(|asked| own.partition() == asked.partition())
                && theirs.iter().any(|&other| own.admits(other))
        });
        // OpenSM sorts a port's keys by their low byte first, so the default partition comes last.
        let first = shared.min_by_key(|own| (own.partition().swap_bytes(), !own.0))?;
        Some(asked.unwrap_or(first))
    }

    fn path(
        &self,
        query: &Query,
        asked: &PathRecord,
        from: PortId,
        to: PortId,
    ) -> Option<PathRecord> {
        let is_raw = query.has_all(RAW_TRAFFIC) && asked.get(R::RAW_TRAFFIC);
        let pkey = match is_raw {
            true if from == to => PKey(0),
            true => self.shared_pkey(from, to, None).map(|_| PKey(0))?,
            false => self.shared_pkey(from, to, query.has_all(PKEY).then(|| asked.get(R::PKEY)))?,
        };
        let ports = self.subnet.trace(from, to)?;
        let infos = || ports.iter().chain([&to]).map(|&id| &self.subnet[id].info);

        let widest = infos().map(|info| info.get(PortInfo::NEIGHBOR_MTU)).min()?;
        let mtus = Mtu::MIN.code()..=Mtu::MAX.code();
        let selector = query.selector(MTU, asked.get(R::MTU_SELECTOR));
        let mtu = selector.best(mtus, widest, asked.get(R::MTU))?;

        // A path has a smaller MTU or lifetime on request, but "exactly" a rate must be its own.
        let fastest = infos().map(SaRate::of).min()?;
        let selector = query.selector(RATE, asked.get(R::RATE_SELECTOR));
        let rate = selector
            .best(SaRate::all(), fastest, asked.get(R::RATE))
            .filter(|&rate| selector != Selector::Exactly || rate == fastest)?;
        // Stepping down passes over the rates that only 2X and HDR ports know.
        let rate = match rate {
            _ if rate == fastest => rate,
            SaRate::Gbps28 => SaRate::Gbps25,
            SaRate::Gbps50 => SaRate::Gbps40,
            _ => rate,
        };

        let longest = if from == to { 0 } else { TIMEOUT };
        let selector = query.selector(LIFE, asked.get(R::LIFE_SELECTOR));
        let life = selector
            .best(0..=TIMEOUT, longest, asked.get(R::LIFE))
            .filter(|&life| selector != Selector::LessThan || life > 0 || longest == 0)?;

        let mut record = R::default()
            .with(R::SGID_PREFIX, Gid::LINK_LOCAL_PREFIX)
            .with(R::SGID_GUID, self.subnet[from].guid)
            .with(R::DGID_PREFIX, Gid::LINK_LOCAL_PREFIX)
            .with(R::DGID_GUID, self.subnet[to].guid)
            .with(R::SLID, self.subnet[from].lid)
            .with(R::DLID, self.subnet[to].lid)
            .with(R::REVERSIBLE, true)
            .with(R::PKEY, pkey);
        if query.has_all(SL) {
            record.take(asked, R::SL);
        }
        // The GIDs that were asked about may be aliases.
        for (component, field) in [
            (SGID, R::SGID_PREFIX),
            (SGID, R::SGID_GUID),
            (DGID, R::DGID_GUID),
        ] {
            if query.has_all(component) {
                record.take(asked, field);
            }
        }
        // A hop limit makes the ends use a GRH, without which no packet reaches a virtual port.
        let is_virtual = |end| self.registry.aliases.is_virtual(record.get(end));
        let needs_grh = is_virtual(R::SGID_GUID) || is_virtual(R::DGID_GUID);
        Some(exactly(
            record.with(R::HOPS, needs_grh.into()),
            mtu,
            rate,
            life,
        ))
    }

    /// The request, with the group's address filled in. A source that it names must be a member.
    fn path_to_group(
        &self,
        query: &Query,
        asked: &PathRecord,
        source: End,
        mgid: Gid,
    ) -> Option<PathRecord> {
        use McMemberRecord as G;
        let groups = &self.registry.groups;
        let group = groups.find(mgid)?;
        let has_joined = |lid| {
            let port = self.subnet.with_lid(lid);
            port.is_some_and(|id| groups.has_port(mgid, self.subnet[id].guid))
        };
        let is_member = source
            .gid
            .is_none_or(|gid| groups.has_member(mgid, gid.guid))
            && source.lid.is_none_or(has_joined);
        let agrees = [
            (DLID, asked.get(R::DLID) == group.get(G::MLID)),
            (PKEY, asked.get(R::PKEY) == group.get(G::PKEY)),
            (SL, asked.get(R::SL) == group.get(G::SL)),
            (TCLASS, asked.get(R::TCLASS) == group.get(G::TRAFFIC_CLASS)),
            (
                FLOW_LABEL,
                asked.get(R::FLOW_LABEL) == group.get(G::FLOW_LABEL),
            ),
            (HOP_LIMIT, asked.get(R::HOPS) == group.get(G::HOPS)),
        ]
        .into_iter()
        .all(|(component, is_same)| is_same || !query.has_all(component));
        let hop_limit = match group.0[1] & 0xf {
            LINK_LOCAL => group.get(G::HOPS),
            _ => u8::MAX,
        };
        let record = asked
            .with(R::DLID, group.get(G::MLID))
            .with(R::RAW_TRAFFIC, false)
            .with(R::FLOW_LABEL, group.get(G::FLOW_LABEL))
            .with(R::HOPS, hop_limit)
            .with(R::TCLASS, group.get(G::TRAFFIC_CLASS))
            .with(R::REVERSIBLE, false)
            .with(R::NUMB_PATH, 1)
            .with(R::PKEY, group.get(G::PKEY))
            .with(R::QOS_CLASS, 0)
            .with(R::SL, group.get(G::SL));
        let (mtu, rate, life) = (group.get(G::MTU), group.get(G::RATE), group.get(G::LIFE));
        (is_member && agrees).then(|| exactly(record, mtu, rate, life))
    }
}
