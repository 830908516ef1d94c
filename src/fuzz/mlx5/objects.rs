//! The attacker's objects, and the commands that make, change and free them.

use super::nic::NicObjects;
use super::victim::Peer;
use super::{Attacker, MEMORY, features};
use crate::fuzz::victim::assert_no_secret;
use crate::layout::Value;
use crate::testing::mlx5::*;

use {Opcode as O, Qpc as C};

/// Every ring has this many slots, and fills a page with those of 64 bytes.
pub const LOG_QUEUE: u8 = 6;
pub const QUEUE: u32 = 1 << LOG_QUEUE;

// The pages of one set of objects.
pub const RQ: u64 = 0;
pub const SQ: u64 = 1;
pub const SRQ: u64 = 2;
/// The doorbell records of the QP, the SRQs and the CQ, 16 bytes apart.
pub const RECORDS: u64 = 3;
pub const LIST: u64 = 4;
const EQ: u64 = 5;
/// Two pages.
pub const CQ: u64 = 6;
/// Six pages.
pub const DATA: u64 = 8;
pub const PAGES: u8 = 14;

/// The numbers are those that the card last gave, whether or not the objects still exist.
#[derive(Default)]
pub struct Objects {
    base: u64,
    pub uar: u32,
    pub pd: u32,
    xrcd: u32,
    pub eqn: u32,
    pub cqn: u32,
    pub srqn: u32,
    pub xrc_srqn: u32,
    pub dctn: u32,
    /// While it acts as a program. The umem has all of its pages.
    pub uid: u16,
    pub umem: u32,
    pub qpn: u32,
    pub context: Qpc,
    /// Its region's, and then one of each [`AccessMode`].
    pub keys: [u32; 5],
    pub sends: u32,
    pub receives: u32,
    pub nic: NicObjects,
}

impl Objects {
    pub fn new(host: &Host, region: &Region) -> Self {
        Self {
            base: host.allocate(4096 * u64::from(PAGES)),
            uar: host.uar,
            pd: host.pd,
            xrcd: host.make(Input::new(O::AllocXrcd)).unwrap(),
            eqn: host.eqn.into(),
            keys: [region.key; 5],
            ..Self::default()
        }
    }

    pub fn page(&self, index: u64) -> u64 {
        self.base + 4096 * index
    }

    /// What a request names beside its QP.
    pub fn receiver(&self, service: ServiceType) -> u32 {
        if service == ServiceType::Dci {
            self.dctn
        } else {
            self.xrc_srqn
        }
    }

    /// More than any ring needs, so that one which is made larger lies over its neighbours.
    pub fn pages_from(&self, first: u64) -> impl Iterator<Item = u64> + use<> {
        let base = self.base;
        (first..first + 8).map(move |index| base + 4096 * (index % u64::from(PAGES)))
    }

    pub fn assert_no_secret(&self, host: &Host) {
        let mut bytes = vec![0; 4096 * usize::from(PAGES)];
        host.ram.read(self.base, &mut bytes).unwrap();
        assert_no_secret(&bytes);
    }
}

impl Attacker<'_> {
    /// Sometimes frees the object's forerunner, and sometimes leaves it on the same pages.
    pub(super) fn remake(&mut self, (free, old): (Opcode, u32), make: Input) -> u32 {
        if self.input.one_in(2) {
            self.give(Input::naming(free, old));
        }
        self.give(make).unwrap_or(old)
    }

    /// A new QP with the peer's settings, or a special one.
    pub(super) fn connect(&mut self, peer: &Peer) {
        use ServiceType as S;
        let (mut context, input) = (peer.qp.context, &mut self.input);
        let service = context.get(C::ST);
        let service = input.pick(&[service, service, service, service, S::Umr, S::Qp1, S::Qp0]);
        let (is_kernels, uses_srq) = (
            input.one_in(2),
            input.one_in(3) || matches!(service, S::Xrc | S::Dci),
        );
        let (is_kernels, has_tags) = (
            is_kernels && self.own.uid == 0,
            service == S::Rc && input.one_in(2),
        );
        let fetches = uses_srq && has_tags && input.one_in(3);
        let path = Station::lead(context.part(C::PRIMARY_ADDRESS_PATH), peer.qp.host.lid());
        context.put(C::PRIMARY_ADDRESS_PATH, &path);
        context.put(C::SECONDARY_ADDRESS_PATH, &path);
        context.set(
            C::ULP_STATELESS_OFFLOAD_MODE,
            (service == S::Ud && input.one_in(2)).into(),
        );
        // The probe's QP0 is the card's first QP.
        let old = if service == S::Qp0 { 2 } else { self.own.qpn };
        self.give(Input::naming(O::DestroyQp, old));
        self.make_cq();
        if uses_srq {
            self.make_srq(service == S::Xrc, has_tags);
        }
        if service == S::Dci {
            features::make_target(self);
        }
        let own = &mut *self.own;
        let receives = [ReceiveType::Ring, ReceiveType::Shared][usize::from(uses_srq)];
        own.context = self.input.mutate(
            (context.with(C::ST, service).with(C::RLKY, is_kernels))
                .with(C::PD, own.pd)
                .with(C::UAR_PAGE, own.uar)
                .with(C::XRCD, own.xrcd)
                .with(C::CQN_SND, own.cqn)
                .with(C::CQN_RCV, own.cqn)
                .with(C::RQ_TYPE, receives)
                .with(C::SRQN_RMPN_XRQN, own.srqn)
                .with(C::LOG_SQ_SIZE, LOG_QUEUE)
                .with(C::LOG_RQ_SIZE, LOG_QUEUE)
                .with(C::DBR_ADDR, own.page(RECORDS))
                .with(C::COUNTER_SET_ID, (own.uid == 0).into())
                .with(C::NO_SQ, fetches)
                .with(C::OFFLOAD_TYPE, fetches.into())
                .with(C::DRAIN_SIGERR, !is_kernels)
                .with(C::REMOTE_QPN, peer.qp.qpn),
        );
        let create = Input::new(O::CreateQp).with(CreateQpIn::QPC, &own.context);
        let first = if uses_srq { SQ } else { RQ };
        let create = create.list(CreateQpIn::PAS, own.pages_from(first));
        let create = self.qp_in_umem(create, first);
        self.own.qpn = self.give(create).unwrap_or(old);
        self.start_qp();
    }

    fn start_qp(&mut self) {
        (self.own.sends, self.own.receives) = (0, 0);
        (self.host.ram.write(self.own.page(RECORDS), &[0; 32])).unwrap();
        for opcode in [O::Rst2InitQp, O::Init2RtrQp, O::Rtr2RtsQp] {
            self.transition(opcode, self.own.context, 0);
        }
    }

    fn transition(&mut self, opcode: Opcode, context: Qpc, chosen: u32) {
        let head = ModifyQpIn::default()
            .with(ModifyQpIn::QPN, self.own.qpn)
            .with(ModifyQpIn::OPT_PARAM_MASK, chosen);
        self.give(Input::of(opcode, &head).with(ModifyQpIn::QPC, &context));
    }

    pub(super) fn change_qp(&mut self) {
        if self.input.one_in(3) {
            self.give(Input::naming(O::ToRstQp, self.own.qpn));
            self.own.context = self.input.mutate(self.own.context);
            return self.start_qp();
        }
        let input = &mut self.input;
        let names = Opcode::NAMES
            .iter()
            .filter(|(name, _)| name.ends_with("_QP"));
        let opcodes = Vec::from_iter(names.map(|&(_, opcode)| Opcode::from_bits(opcode)));
        let any = input.pick(&opcodes);
        let (opcode, chosen) = (input.pick(&[O::Rts2RtsQp, any]), input.any::<u32>());
        let mut context = input.mutate(self.own.context);
        let migration = [MigrationState::Rearm, MigrationState::Migrated];
        context.set(C::PM_STATE, input.pick(&migration));
        for at in [C::PRIMARY_ADDRESS_PATH, C::SECONDARY_ADDRESS_PATH] {
            context.put(at, &input.mutate(context.part::<Ads>(at)));
        }
        self.transition(opcode, context, chosen);
    }

    fn cq_context(&mut self) -> Cqc {
        let (own, input) = (&*self.own, &mut self.input);
        let context = Cqc::default()
            .with(Cqc::LOG_CQ_SIZE, input.pick(&[LOG_QUEUE, LOG_QUEUE, 2]))
            .with(Cqc::UAR_PAGE, own.uar)
            .with(Cqc::C_EQN_OR_APU_ELEMENT, own.eqn)
            .with(Cqc::DBR_ADDR, own.page(RECORDS) + 32);
        input.mutate(context)
    }

    pub(super) fn make_cq(&mut self) {
        let create = Input::new(O::CreateCq).with(CqBox::CQ_CONTEXT, &self.cq_context());
        let create = create.list(CqBox::PAS, self.own.pages_from(CQ));
        let create = self.cq_in_umem(create);
        self.own.cqn = self.remake((O::DestroyCq, self.own.cqn), create);
    }

    fn make_srq(&mut self, is_xrc: bool, has_tags: bool) {
        let (own, input) = (&*self.own, &mut self.input);
        let (record, pages) = (own.page(RECORDS) + 16, own.pages_from(SRQ));
        if is_xrc {
            let context = XrcSrqc::default()
                .with(XrcSrqc::LOG_XRC_SRQ_SIZE, LOG_QUEUE)
                .with(XrcSrqc::LOG_RQ_STRIDE, 2)
                .with(XrcSrqc::PD, own.pd)
                .with(XrcSrqc::XRCD, own.xrcd)
                .with(XrcSrqc::CQN, own.cqn)
                .with(XrcSrqc::DB_RECORD_ADDR_L, u32::from_bits(record >> 2));
            let create = Input::new(O::CreateXrcSrq)
                .with(XrcSrqBox::XRC_SRQ_CONTEXT_ENTRY, &input.mutate(context))
                .list(XrcSrqBox::PAS, pages);
            self.own.xrc_srqn = self.remake((O::DestroyXrcSrq, own.xrc_srqn), create);
        } else {
            let context = Wq::default()
                .with(Wq::LOG_WQ_SZ, LOG_QUEUE)
                .with(Wq::LOG_WQ_STRIDE, 6)
                .with(Wq::PD, own.pd)
                .with(Wq::DBR_ADDR, record);
            let context = input.mutate(own.wq_in_umem(context));
            let (create, at, free) = match has_tags {
                true => (
                    features::xrq(self),
                    XrqBox::XRQ_CONTEXT + Xrqc::WQ,
                    O::DestroyXrq,
                ),
                false => (
                    Input::new(O::CreateRmp),
                    CreateRmpIn::CTX + Rmpc::WQ,
                    O::DestroyRmp,
                ),
            };
            let create = create.with(at, &context).list(at + Wq::PAS, pages);
            self.own.srqn = self.remake((free, self.own.srqn), create);
        }
    }

    pub(super) fn make_eq(&mut self) {
        let (own, input) = (&*self.own, &mut self.input);
        let context = Eqc::default()
            .with(Eqc::LOG_EQ_SIZE, input.pick(&[LOG_QUEUE, 1]))
            .with(Eqc::UAR_PAGE, own.uar);
        let create = Input::new(O::CreateEq)
            .with(CreateEqIn::EQ_CONTEXT_ENTRY, &input.mutate(context))
            .list(CreateEqIn::EVENT_BITMASK, [input.vary(u64::MAX)])
            .list(CreateEqIn::PAS, own.pages_from(EQ));
        self.own.eqn = self.remake((O::DestroyEq, own.eqn), create);
    }

    pub(super) fn change_queue(&mut self) {
        let (own, small) = (&*self.own, self.input.below(4));
        let command = match self.input.below(12) {
            0 => return self.make_cq(),
            1 => return self.make_srq(small == 3, small == 2),
            2 => return self.make_eq(),
            3 | 4 => Input::naming(O::ModifyCq, own.cqn)
                .op_mod((small % 2).into())
                .with(15, &small)
                .list(CqBox::PAS, own.pages_from(CQ))
                .with(ModifyCqIn::CQ_CONTEXT, &self.cq_context()),
            5 => {
                let head = ModifyRmpIn::default()
                    .with(ModifyRmpIn::RMPN, own.srqn)
                    .with(ModifyRmpIn::BITMASK, 1);
                let limit = Wq::default().with(Wq::LWM, self.input.vary(small.into()));
                Input::of(O::ModifyRmp, &head).with(ModifyRmpIn::CTX + Rmpc::WQ, &limit)
            }
            6 => Input::naming(O::ArmXrcSrq, own.xrc_srqn).with(15, &small),
            7 => {
                let (make, free) = self.input.pick(&[
                    (O::AllocPd, (O::DeallocPd, own.pd)),
                    (O::AllocXrcd, (O::DeallocXrcd, own.xrcd)),
                    (O::AllocUar, (O::DeallocUar, own.uar)),
                ]);
                let number = self.remake(free, Input::new(make));
                return match make {
                    O::AllocPd => self.own.pd = number,
                    O::AllocXrcd => self.own.xrcd = number,
                    _ => self.own.uar = number,
                };
            }
            _ => {
                let (opcode, number) = self.input.pick(&[
                    (O::QueryCq, own.cqn),
                    (O::QueryRmp, own.srqn),
                    (O::QueryXrq, own.srqn),
                    (O::ArmRq, own.srqn),
                    (O::QueryXrcSrq, own.xrc_srqn),
                    (O::DestroyCq, own.cqn),
                    (O::DestroyRmp, own.srqn),
                    (O::DestroyXrcSrq, own.xrc_srqn),
                    (O::AllocQCounter, 0),
                    (O::DeallocQCounter, 1),
                    (O::QueryQCounter, 0),
                ]);
                Input::naming(opcode, number).with(0x1f, &1u8)
            }
        };
        self.give(command);
    }

    /// A context and its translations, for an mkey that covers as much as the region does.
    pub(super) fn mkey(&mut self, mode: AccessMode) -> (Mkc, Vec<u64>) {
        let (own, input) = (&*self.own, &mut self.input);
        let context = (self.host.mkc(mode, MEMORY.into()).with(Mkc::PD, own.pd))
            .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, 4)
            .with(
                Mkc::BSF_OCTWORD_SIZE,
                4 * u32::from(mode == AccessMode::Indirect),
            )
            .with(Mkc::LENGTH64, mode == AccessMode::Physical);
        let mut list = match mode {
            AccessMode::Even => Vec::from_iter((0..4).flat_map(|page| {
                let key = input.pick(&[own.keys[0], own.keys[2], Mkc::NULL_KEY]);
                klm(self.region.sge(4096 * page, 0).with(Sge::LKEY, key))
            })),
            // A block of two pieces, which repeats.
            AccessMode::Indirect if input.one_in(4) => {
                let piece = |len: u64| {
                    [
                        len << 48 | len << 32 | u64::from(own.keys[0]),
                        Region::START,
                    ]
                };
                [
                    [520 << 32 | u64::from(Mkc::REPEAT_KEY), 39 << 32 | 2],
                    piece(512),
                    piece(8),
                ]
                .concat()
            }
            AccessMode::Indirect => {
                let cut = input.length();
                let pieces = [
                    self.region.sge(0, cut),
                    self.region.sge(cut.into(), MEMORY - cut),
                ];
                Vec::from_iter(
                    pieces
                        .into_iter()
                        .flat_map(|piece| klm(piece.with(Sge::LKEY, input.pick(&own.keys)))),
                )
            }
            _ => Vec::from_iter(own.pages_from(DATA).take(6).map(|page| page | 3)),
        };
        let word = &mut list[usize::from(input.below(4))];
        *word = input.vary(*word);
        (input.mutate(context), list)
    }

    pub(super) fn change_key(&mut self) {
        let mode = self.input.pick(&[0, 1, 2, 2, 3]);
        match self.input.one_in(6) {
            true => drop(self.give(Input::naming(
                O::QueryMkey,
                self.own.keys[1 + usize::from(mode)] >> 8,
            ))),
            false => self.make_key(AccessMode(mode)),
        }
    }

    pub(super) fn make_key(&mut self, AccessMode(mode): AccessMode) {
        use CreateMkeyIn as I;
        let old = self.own.keys[1 + usize::from(mode)] >> 8;
        let (context, list) = self.mkey(AccessMode(mode));
        let octwords = u32::try_from(list.len() / 2).unwrap();
        let head = I::default().with(I::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, octwords);
        let create = Input::of(O::CreateMkey, &self.input.mutate(head))
            .with(I::MEMORY_KEY_MKEY_ENTRY, &context)
            .list(I::KLM_PAS_MTT, list);
        let create = self.mkey_in_umem(create);
        // The region's key stands in until there is one of this mode, and stays.
        let old = if old == self.region.key >> 8 { 0 } else { old };
        let index = self.remake((O::DestroyMkey, old), create);
        self.own.keys[1 + usize::from(mode)] = index << 8 | u32::from(context.get(Mkc::MKEY_7_0));
    }
}
