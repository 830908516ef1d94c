//! The attacker's WQEs, doorbells and rings.

use zerocopy::IntoBytes;

use super::objects::{CQ, DATA, LIST, PAGES, QUEUE, RECORDS, RQ, SQ, SRQ};
use super::victim::Peer;
use super::{Attacker, Choices, DC_KEY, MEMORY};
use crate::fuzz::frames::{self, Frame};
use crate::layout::{Code, Value};
use crate::testing::mlx5::*;

use {ControlSegment as K, ServiceType as S, WqeOpcode as W};

pub const GROUP: Gid = Gid {
    prefix: 0xff12_401b_ffff_0000,
    guid: 1,
};

/// A valid request between the regions that start at `own` and at `target`. It goes to a LID, a QP
/// and, for XRC, an SRQ. For DC that last number is the target's.
pub fn request(
    input: &mut Choices,
    service: ServiceType,
    own: Sge,
    target: Sge,
    (lid, qpn, srqn): (Lid, u32, u32),
) -> Wqe {
    let opcodes = [
        W::Send,
        W::SendWithImmediate,
        W::Write,
        W::WriteWithImmediate,
        W::Read,
        W::Read,
        W::CompareSwap,
        W::FetchAdd,
        W::MaskedCompareSwap,
        W::MaskedFetchAdd,
        W::Send,
        W::SendWithInvalidate,
    ];
    let opcode = input.pick(match service {
        S::Rc | S::Xrc | S::Dci => &opcodes,
        S::Uc => &opcodes[..4],
        _ => &opcodes[..2],
    });
    let operands = match opcode {
        W::CompareSwap | W::FetchAdd | W::MaskedFetchAdd => 16,
        W::MaskedCompareSwap => 32,
        _ => 0,
    };
    let len = if operands > 0 { 8 } else { input.length() };
    let flags = input.byte();
    let mut wqe = (Wqe::new(opcode).with(K::IMMEDIATE, target.get(Sge::LKEY)))
        .with(K::SOLICITED, flags & 3 == 3)
        .with(K::FENCE, 4 * u8::from(flags >> 2 & 3 == 3))
        .with(K::SIGNALLED, flags >> 4 & 3 != 3);
    wqe = match service {
        S::Xrc => wqe.and(&XrcSegment::default().with(XrcSegment::XRC_SRQN, srqn)),
        S::Dci => wqe.via(lid, srqn, DC_KEY),
        S::Rc | S::Uc => wqe,
        _ if input.one_in(6) => wqe.to(Lid(0xc000), 0xff_ffff, QKEY, Some(GROUP)),
        _ => wqe.to(lid, qpn, QKEY, None),
    };
    if !matches!(
        opcode,
        W::Send | W::SendWithImmediate | W::SendWithInvalidate
    ) {
        let offset = u64::from(input.pick(&[0, MEMORY - len]));
        let remote = RemoteAddressSegment::default()
            .with(
                RemoteAddressSegment::ADDRESS,
                target.get(Sge::ADDRESS) + offset,
            )
            .with(RemoteAddressSegment::RKEY, target.get(Sge::LKEY));
        wqe = wqe.and(&remote).and(&[input.byte(); 32][..operands]);
    }
    let part = |start: u32, end: u32| {
        (own.with(Sge::ADDRESS, own.get(Sge::ADDRESS) + u64::from(start)))
            .with(Sge::BYTE_COUNT, end - start)
    };
    match (input.below(4), u32::from(input.byte())) {
        _ if len == 0 => wqe,
        (1, _) if len <= 60 && opcode != W::Read && operands == 0 => wqe
            .and(&(1 << 31 | len).to_be_bytes())
            .and(&[7u8; 60][..(len as usize + 4).next_multiple_of(16) - 4]),
        (2, cut) if (1..len).contains(&cut) => wqe.and(&[part(0, cut), part(cut, len)]),
        _ => wqe.and(&part(0, len)),
    }
}

impl Attacker<'_> {
    pub(super) fn post_send(&mut self, mut wqe: Wqe) {
        let (ram, own, input) = (&self.host.ram, &mut *self.own, &mut self.input);
        let size = u8::try_from(1 + wqe.segments.len() / 16).unwrap();
        wqe.control = wqe.control.with(K::DS, size).with(K::QPN, own.qpn);
        if input.one_in(3) {
            let any = W::from_bits(input.pick(W::NAMES).1);
            let opcode = input.pick(&[wqe.control.get(K::OPCODE), any]);
            wqe.control = input.mutate(wqe.control.with(K::OPCODE, opcode));
            input.scramble(&mut wqe.segments);
        }
        let mut bytes = [&wqe.control.0[..], &wqe.segments].concat();
        for copy in 0..input.pick(&[1, 1, 1, 1, 1, 3, 6, 40]) {
            // Small writes go in batches, which must end at one that differs.
            if copy == 2 {
                input.scramble(&mut bytes);
            }
            for block in bytes.chunks(64) {
                (ram.write(own.page(SQ) + 64 * u64::from(own.sends % QUEUE), block)).unwrap();
                own.sends += 1;
            }
        }
        (ram.write(own.page(RECORDS) + 4, &own.sends.to_be_bytes())).unwrap();
        self.doorbell(uar::BLUEFLAME, [0, self.own.qpn << 8]);
    }

    /// From one of its own keys. The physical one takes a DMA address.
    pub(super) fn local(&mut self) -> Sge {
        let index = self.input.pick(&[0, 0, 0, 0, 0, 0, 1, 2, 3, 3, 4]);
        let start = self.region.sge(0, 0).with(Sge::LKEY, self.own.keys[index]);
        match index {
            1 => start.with(Sge::ADDRESS, self.own.page(DATA)),
            _ => start,
        }
    }

    pub(super) fn post_request(&mut self, peer: &Peer, target: Sge) {
        let (service, own) = (self.own.context.get(Qpc::ST), self.local());
        let mut far = (peer.qp.host.lid(), peer.qp.qpn, peer.srqn());
        if self.input.one_in(12) {
            far = (self.host.lid(), self.own.qpn, self.own.receiver(service));
        }
        let wqe = match self.own.context.get(Qpc::ULP_STATELESS_OFFLOAD_MODE) {
            0 => request(&mut self.input, service, own, target, far),
            _ => self.offloaded(Wqe::new(W::Send).to(far.0, far.1, QKEY, None)),
        };
        self.post_send(wqe);
    }

    /// Adds an IPoIB packet to a datagram, with its checksums to be made, and perhaps as a large send.
    fn offloaded(&mut self, mut wqe: Wqe) -> Wqe {
        let (Frame { mut bytes, headers }, input) =
            (frames::ipoib(&mut self.input), &mut self.input);
        let headers = if input.one_in(3) { headers } else { 0 };
        let segment = EthSegment::default()
            .with(EthSegment::L3_CSUM, input.one_in(2))
            .with(EthSegment::L4_CSUM, input.one_in(2))
            .with(EthSegment::MSS, input.pick(&[200, 1400, 1]))
            .with(EthSegment::INLINE_HDR_SZ, headers.into());
        let mut inline = [&[0; 16][..], &input.mutate(segment).0].concat();
        inline.extend(bytes.drain(..usize::from(headers)));
        inline.resize(inline.len().next_multiple_of(16), 0);
        if headers > 0 {
            wqe.control.set(K::OPCODE, W::Lso);
        }
        self.region.write(0, &bytes);
        (wqe.and(&inline[..])).and(&self.region.sge(0, bytes.len().try_into().unwrap()))
    }

    pub(super) fn post_umr(&mut self) {
        use mkey_mask as M;
        let mode = self.input.pick(&[2, 1, 2, 1, 0, 3]);
        let key = self.own.keys[1 + usize::from(mode)];
        let (context, list) = self.mkey(AccessMode(mode));
        let input = &mut self.input;
        let mask = input.pick(&[!M::PD, 0, M::LEN | M::START_ADDR, u64::MAX]);
        let mut umr = Umr::new(key, mask, context);
        umr.segment.set(UmrSegment::HAS_OFFSET, input.one_in(4));
        umr.segment = input.mutate(umr.segment);
        let mut wqe = match input.below(8) {
            0..4 => umr.inline(&list),
            4 | 5 => {
                let words = Vec::from_iter(list.into_iter().map(u64::to_be_bytes));
                self.region.write(0, words.as_bytes());
                (self.host.ram.write(self.own.page(LIST), words.as_bytes())).unwrap();
                let physical = Sge::default().with(Sge::LKEY, self.own.keys[1]);
                let physical = physical.with(Sge::ADDRESS, self.own.page(LIST));
                let start = input.pick(&[self.region.sge(0, 0), physical]);
                umr.behind(start.with(Sge::BYTE_COUNT, input.pick(&[64, 4096])))
            }
            6 => Umr::invalidate(key),
            _ => Wqe::new(W::Nop),
        };
        if self.own.context.get(Qpc::ST) == S::Xrc {
            wqe.segments.splice(..0, XrcSegment::default().0);
        }
        self.post_send(wqe);
    }

    /// To the RQ and the SRQs alike, since the QP takes from one of them.
    pub(super) fn post_receive(&mut self) {
        let start = self.local();
        let (ram, own, input) = (&self.host.ram, &mut *self.own, &mut self.input);
        let list = [
            start.with(Sge::BYTE_COUNT, 100),
            self.region.sge(100, MEMORY - 100),
            Sge::default().with(Sge::LKEY, INVALID_LKEY),
        ];
        let list = list.map(|sge| input.mutate(sge));
        let slot = 64 * u64::from(own.receives % QUEUE);
        own.receives += 1;
        let next = SrqNextSegment::default().with(SrqNextSegment::NEXT, own.receives % QUEUE);
        let (next, count) = (input.mutate(next), input.vary(own.receives).to_be_bytes());
        for (address, bytes) in [
            (own.page(RQ) + slot, list.as_bytes()),
            (own.page(SRQ) + slot, &next.0),
            (own.page(SRQ) + slot + 16, list.as_bytes()),
            (own.page(RECORDS), &count),
            (own.page(RECORDS) + 16, &count),
        ] {
            ram.write(address, bytes).unwrap();
        }
    }

    /// Notes the kinds of work that its CQ shows as done. It frees no entry, so that CQs overrun too.
    pub(super) fn poll(&mut self) {
        let entries: [Cqe; QUEUE as usize] = self.host.ram.read_obj(self.own.page(CQ)).unwrap();
        let sent = |cqe: &&Cqe| {
            cqe.get(Cqe::OPCODE) == CqeOpcode::Sent && cqe.get(Cqe::QPN) == self.own.qpn
        };
        if entries
            .iter()
            .any(|cqe| cqe.get(Cqe::L2_OK) && cqe.get(Cqe::OPCODE) == CqeOpcode::Send)
        {
            let has_strides = entries.iter().any(|cqe| cqe.get(Cqe::STRIDES) > 0);
            self.reached
                .insert(if has_strides { "strides" } else { "frames-in" });
        }
        let opcodes = entries
            .iter()
            .filter(sent)
            .map(|cqe| W(cqe.get(Cqe::WQE_OPCODE)));
        (self.reached).extend(opcodes.filter_map(|opcode| Code::of(opcode).name()));
    }

    fn doorbell(&self, register: u64, words: [u32; 2]) {
        let at = u64::from(self.own.uar) * uar::SIZE + register;
        let bytes = words.map(u32::to_be_bytes);
        (self.host).card(|card| card.bar_write(self.host.function, 0, at, bytes.as_flattened()));
    }

    pub(super) fn ring(&mut self) {
        let (own, input) = (&*self.own, &mut self.input);
        let index = u32::from(input.byte());
        let (register, words) = input.pick(&[
            (uar::CQ_ARM, [index, own.cqn]),
            (uar::CQ_ARM, [uar::CQ_SOLICITED_ONLY | index, own.cqn]),
            (uar::EQ_ARM, [own.eqn << 24 | index, 0]),
            (uar::EQ_UPDATE, [own.eqn << 24 | index, 0]),
            (uar::BLUEFLAME, [0, own.qpn << 8]),
        ]);
        let (register, words) = (input.vary(register), words.map(|word| input.vary(word)));
        self.doorbell(register % (4 * uar::SIZE), words);
    }

    /// Changes a word of a ring, a doorbell record or one of the firmware's pages under the card.
    pub(super) fn change_memory(&mut self) {
        let (own, input, ram) = (&*self.own, &mut self.input, &self.host.ram);
        let address = match input.below(8) {
            0..3 => own.page(RECORDS) + 4 * u64::from(input.below(10)),
            3 => self.host.heap().start + 4096 * u64::from(input.below(8)),
            _ => own.page(input.below(PAGES).into()) + 4 * u64::from(input.any::<u16>() % 1024),
        };
        let old = u32::from_be_bytes(ram.read_obj(address).unwrap());
        (ram.write(address, &input.changed(old).to_be_bytes())).unwrap();
    }
}
