//! Ethernet ports, as mlx5e and raw packet QPs use them.

use super::*;
use crate::hca::{Link, Profile};
use crate::layout::Field;

/// A function's addresses on Ethernet. A LID from [`Self::FIRST`] on stands for them, so that
/// whatever is aimed at a LID works over RoCE too.
#[derive(Clone, Copy)]
pub struct Station {
    pub mac: Mac,
    pub gid: Gid,
}

impl Station {
    pub const FIRST: u16 = 0x8000;

    pub fn of(Lid(number): Lid) -> Option<Self> {
        (Self::FIRST..0xc000).contains(&number).then(|| Self {
            mac: Mac::from(2 << 40 | u64::from(number)),
            gid: Gid {
                prefix: 0,
                guid: 0xffff_0a00_0000 | u64::from(number),
            },
        })
    }

    pub fn lead(mut path: Ads, dlid: Lid) -> Ads {
        let Some(Self { mac, gid }) = Self::of(dlid) else {
            return path.with(Ads::RLID, dlid);
        };
        path.put(Ads::RGID_RIP, &[gid.prefix, gid.guid].map(u64::to_be_bytes));
        path.put(0x26, &mac.0);
        path.with(Ads::HOP_LIMIT, 64)
    }

    pub fn global_address(self) -> GlobalAddress {
        use GlobalAddress as G;
        G::default()
            .with(G::RMAC, self.mac)
            .with(G::RGID_GUID, self.gid.guid)
            .with(G::HOP_LIMIT, 64)
    }

    /// `version` is 0 for v1 and 2 for v2.
    pub fn address(self, version: u8) -> RoceAddress {
        let mut entry = RoceAddress::default().with(RoceAddress::ROCE_VERSION, version);
        entry.put(
            RoceAddress::SOURCE_L3_ADDRESS,
            &[self.gid.prefix, self.gid.guid].map(u64::to_be_bytes),
        );
        entry.put(0x12, &self.mac.0);
        entry
    }
}

impl Input {
    /// MODIFY_NIC_VPORT_CONTEXT for one field, or one group of them.
    pub fn vport(chosen: Field<NicVportSelect, bool>, context: &NicVportContext) -> Self {
        Self::new(Opcode::ModifyNicVportContext)
            .with(
                ModifyNicVportIn::FIELD_SELECT,
                &NicVportSelect::default().with(chosen, true),
            )
            .with(ModifyNicVportIn::NIC_VPORT_CONTEXT, context)
    }

    /// The vport's list of unicast addresses.
    pub fn macs(macs: &[Mac]) -> Self {
        use NicVportContext as C;
        let context = C::default().with(C::ALLOWED_LIST_SIZE, macs.len().try_into().unwrap());
        let place = ModifyNicVportIn::NIC_VPORT_CONTEXT + C::CURRENT_UC_MAC_ADDRESS;
        Self::vport(NicVportSelect::ADDRESSES_LIST, &context)
            .list(place, macs.iter().map(|&mac| mac.into()))
    }

    pub fn roce_address(index: u16, entry: &RoceAddress) -> Self {
        let head = RoceAddressIn::default().with(RoceAddressIn::ROCE_ADDRESS_INDEX, index);
        Self::of(Opcode::SetRoceAddress, &head).with(RoceAddressIn::ROCE_ADDRESS, entry)
    }

    /// CREATE_SQ or CREATE_RQ, whose contexts have one size.
    pub fn queue(
        opcode: Opcode,
        context: &[u8; 0x30],
        wq: &Wq,
        pages: impl IntoIterator<Item = u64>,
    ) -> Self {
        let at = NicBox::CTX + Sqc::WQ;
        Self::new(opcode)
            .with(NicBox::CTX, context)
            .with(at, wq)
            .list(at + Wq::PAS, pages)
    }

    /// MODIFY_SQ or MODIFY_RQ.
    pub fn queue_state(opcode: Opcode, number: u32, [from, to]: [QueueState; 2]) -> Self {
        let head = ModifySqIn::default()
            .with(ModifySqIn::SQN, number)
            .with(ModifySqIn::SQ_STATE, from);
        Self::of(opcode, &head).with(NicBox::CTX, &Sqc::default().with(Sqc::STATE, to))
    }

    pub fn rqt(rqns: &[u32]) -> Self {
        let len = rqns.len().try_into().unwrap();
        let context = Rqtc::default()
            .with(Rqtc::RQT_MAX_SIZE, len)
            .with(Rqtc::RQT_ACTUAL_SIZE, len);
        let words = Vec::from_iter(rqns.iter().map(|rqn| rqn.to_be_bytes()));
        (Self::new(Opcode::CreateRqt).with(NicBox::CTX, &context))
            .with(NicBox::CTX + size_of::<Rqtc>(), &words[..])
    }
}

impl Host {
    /// Probed cards on the Ethernet switch, with RoCE.
    pub fn ethernet<const N: usize>() -> [Self; N] {
        let rig = Rig::star(N, &Self::ethernet_profile(profile()));
        let hosts = std::array::from_fn(|node| Self::new(&rig, node).probed().with_roce());
        rig.run();
        hosts
    }

    /// With three VFs.
    pub fn ethernet_profile(mut profile: Profile) -> Profile {
        profile
            .set_links(&[Link::Eth])
            .and_then(|()| profile.set_vfs(3))
            .unwrap();
        profile
    }

    /// GID 0 is v2, and GID 1 is v1.
    pub fn with_roce(self) -> Self {
        let context = NicVportContext::default().with(NicVportContext::ROCE_EN, true);
        self.give(Input::vport(NicVportSelect::ROCE_EN, &context))
            .unwrap();
        for (index, version) in [(0, 2), (1, 0)] {
            self.give(Input::roce_address(index, &self.station().address(version)))
                .unwrap();
        }
        self
    }

    pub fn station(&self) -> Station {
        Station::of(self.lid()).unwrap()
    }
}

/// A raw packet QP: an SQ and an RQ that are ready, in a transport domain of their own. No flow leads to it yet.
pub struct Raw {
    /// Its number is the SQ's.
    pub queues: Qp,
    pub rqn: u32,
    pub tir: u32,
    pub domain: u32,
    pub region: Region,
}

impl Raw {
    /// The size of each receive.
    pub const SLOT: u32 = 4096;
    const SLOTS: u32 = 16;
    const LOG_QUEUE: u8 = 8;

    /// With its receives posted.
    pub fn new(host: &Host) -> Self {
        let mut raw = Self::empty(host, |_, _| {});
        (0..Self::SLOTS).for_each(|slot| raw.queues.receive(&[raw.slot(slot)]));
        raw
    }

    pub fn empty(host: &Host, edit: impl FnOnce(&mut Rqc, &mut Wq)) -> Self {
        use Opcode as O;
        let make = |input| host.make(input).unwrap();
        let cqs = [(); 2].map(|()| Cq::new(host, 9, unchanged));
        let (domain, record) = (make(Input::new(O::AllocTransportDomain)), host.allocate(8));
        let tis = make(Input::new(O::CreateTis).with(
            NicBox::CTX,
            &Tisc::default().with(Tisc::TRANSPORT_DOMAIN, domain),
        ));
        let mut wq = Wq::default()
            .with(Wq::WQ_TYPE, WqType::Cyclic)
            .with(Wq::PD, host.pd)
            .with(Wq::UAR_PAGE, host.uar)
            .with(Wq::DBR_ADDR, record)
            .with(Wq::LOG_WQ_STRIDE, 6)
            .with(Wq::LOG_WQ_SZ, Self::LOG_QUEUE);
        let [(rq, rq_pages), (sq, sq_pages)] = [(); 2].map(|()| host.buffer(64 << Self::LOG_QUEUE));
        let sqc = Sqc::default()
            .with(Sqc::CQN, cqs[0].cqn)
            .with(Sqc::TIS_LST_SZ, 1)
            .with(Sqc::TIS_NUM_0, tis);
        let sqn = make(Input::queue(O::CreateSq, &sqc.0, &wq, sq_pages));
        let mut rqc = Rqc::default().with(Rqc::CQN, cqs[1].cqn);
        edit(&mut rqc, &mut wq);
        let rqn = make(Input::queue(O::CreateRq, &rqc.0, &wq, rq_pages));
        for (opcode, number) in [(O::ModifySq, sqn), (O::ModifyRq, rqn)] {
            make(Input::queue_state(
                opcode,
                number,
                [QueueState::Reset, QueueState::Ready],
            ));
        }
        let tir = Tirc::default()
            .with(Tirc::INLINE_RQN, rqn)
            .with(Tirc::TRANSPORT_DOMAIN, domain);
        let sizes = Qpc::default()
            .with(Qpc::LOG_SQ_SIZE, Self::LOG_QUEUE)
            .with(Qpc::LOG_RQ_SIZE, Self::LOG_QUEUE);
        Self {
            queues: Qp::over(host, sqn, sizes.with(Qpc::DBR_ADDR, record), cqs, [rq, sq]),
            rqn,
            tir: make(Input::new(O::CreateTir).with(NicBox::CTX, &tir)),
            domain,
            region: host.register((2 * Self::SLOTS * Self::SLOT).into()),
        }
    }

    pub fn slot(&self, number: u32) -> Sge {
        self.region
            .sge((number % Self::SLOTS * Self::SLOT).into(), Self::SLOT)
    }

    /// Puts bytes to send above the receives.
    pub fn stage(&self, bytes: &[u8]) -> Sge {
        let offset = (Self::SLOTS * Self::SLOT).into();
        self.region.write(offset, bytes);
        self.region.sge(offset, bytes.len().try_into().unwrap())
    }

    pub fn send(&mut self, frame: &[u8]) {
        let wqe = Wqe::frame(WqeOpcode::Send, EthSegment::default(), &[]).and(&self.stage(frame));
        assert_eq!(self.queues.perform(wqe), OK);
    }

    /// What a cyclic RQ has got since the last look. Each receive is posted again.
    pub fn completed_frames(&mut self) -> Vec<(Cqe, Vec<u8>)> {
        let cqes = self.queues.receive_cq.poll();
        let read = |cqe: Cqe| {
            assert_eq!(outcome(&cqe), OK);
            let slot = cqe.get(Cqe::WQE_COUNTER) % Self::SLOTS;
            self.queues.receive(&[self.slot(slot)]);
            (
                cqe,
                self.region
                    .read((slot * Self::SLOT).into(), cqe.get(Cqe::BYTE_CNT)),
            )
        };
        cqes.into_iter().map(read).collect()
    }

    pub fn frames(&mut self) -> Vec<Vec<u8>> {
        (self.completed_frames().into_iter().map(|(_, frame)| frame)).collect()
    }

    /// Makes a new root table, which gives it every frame.
    pub fn listening(self) -> Self {
        let table = FlowTable::root(&self.queues.host, TableType::NicRx, 0);
        table.add(
            &self.queues.host,
            &Match::default(),
            FlowEntry::new(0).to(DestinationType::Tir, self.tir),
        );
        self
    }
}

impl Wqe {
    /// For an SQ. Data segments may follow.
    pub fn frame(opcode: WqeOpcode, segment: EthSegment, header: &[u8]) -> Self {
        let segment = segment.with(EthSegment::INLINE_HDR_SZ, header.len().try_into().unwrap());
        let mut bytes = [&segment.0, header].concat();
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        Self::new(opcode).and(&bytes[..])
    }
}
