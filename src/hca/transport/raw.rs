//! Raw Ethernet QPs, whose WQEs hold whole frames: mlx4_en's rings, and raw packet QPs.

use super::execute::Refusal;
use super::wqe::{Lso, SendWqe};
use super::{Step, offload};
use crate::hca::abi::{
    ControlSegment, Cqe, QpContext, QpPath, QpState, ServiceType, Syndrome, cqe_opcode,
};
use crate::hca::eth::{FCS_BYTES, Frame, Loopback, MAX_FRAME};
use crate::hca::ip::{Ip, be16};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::violation::Task;
use crate::ib::{Eth, Headers, Layout, Protocol};
use crate::packet::Packet;

/// Without the FCS.
const SHORTEST_FRAME: u32 = 60;

impl Qp {
    /// Sends a frame, or segment number `segment` of a large send.
    #[inline(never)]
    pub(super) fn send_frame(
        &mut self,
        res: &mut Resources,
        (wqe, lso): (&SendWqe, Option<&Lso>),
        segment: u32,
        packet: &mut Packet,
    ) -> Result<Step, Syndrome> {
        use ControlSegment as C;
        let payload = &mut packet.payload;
        let offload = self.gather_packet(res, (wqe, lso), (segment, MAX_FRAME), payload)?;
        // Frames are steered by their IP headers, so the guest must not change those on the way.
        let head = payload.own_first(18 + Ip::HEAD);
        let (mut eth, _) = Eth::parse(head).ok_or(Syndrome::LocalLength)?;
        let mut header_bytes = eth.header_bytes() as usize;
        if wqe.control.get(C::INSERT_VLAN) {
            // A tag that is in the frame already becomes the inner one.
            (eth.vlan, eth.protocol) = (
                Some(wqe.control.get(C::VLAN)),
                Protocol::Other(be16(head, 12)),
            );
            header_bytes = 14;
        }
        let ether_type = be16(head, header_bytes - 2);
        head.drain(..header_bytes);
        offload.apply(payload, |payload| Ip::parse(payload, ether_type, 0));
        let shortest = SHORTEST_FRAME - eth.header_bytes();
        if payload.len() < shortest {
            payload.make_owned().resize(shortest as usize, 0);
        }
        packet.headers = Headers {
            eth: Some(eth),
            ..Headers::default()
        };
        Ok(Step::Framed(
            match (wqe.control.get(C::DMAC_HIGH), wqe.control.get(C::IMMEDIATE)) {
                _ if wqe.control.get(C::FORCE_LOOPBACK) => Loopback::Forced,
                (0, 0) => Loopback::Never,
                _ => Loopback::ByAddress,
            },
        ))
    }

    pub(in crate::hca) fn on_frame(&mut self, res: &mut Resources, frame: &Frame, hash: u32) {
        let has_receives = self.rq.is_some() || self.context.get(QpContext::USES_SRQ);
        if self.service() != ServiceType::Raw
            || !has_receives
            || !self.path().lets_in(&res.eth[self.port()], &frame.eth)
            || matches!(self.state(), QpState::Init | QpState::Error)
        {
            return;
        }
        res.signals.task = Task::Qp(self.qpn);
        match self.place_frame(res, frame) {
            Ok(len) => {
                let mut cqe = Cqe::default()
                    .with(Cqe::OPCODE, cqe_opcode::SEND)
                    .with(Cqe::BYTE_COUNT, len)
                    .with(Cqe::IMMEDIATE, hash)
                    .with(Cqe::TAGGED, frame.eth.vlan.is_some())
                    .with(Cqe::VLAN, frame.eth.vlan.unwrap_or(0));
                if let Some(ip) = &frame.ip {
                    offload::verify_checksums(&frame.packet.payload, ip, &mut cqe);
                }
                res.counters
                    .received(self.path().get(QpPath::COUNTER_INDEX), frame.packet);
                self.complete_receive(res, cqe, false);
            }
            Err(Refusal::Receive(syndrome)) => self.fail_receive(res, syndrome),
            Err(_) => res.eth[self.port()].statistics.no_buffer += 1,
        }
        self.settle(res);
    }

    /// Returns how many bytes it wrote.
    fn place_frame(&mut self, res: &mut Resources, frame: &Frame) -> Result<u32, Refusal> {
        self.hold_receive(res, 0)?;
        let (mut buffer, payload) = ([0; _], &frame.packet.payload);
        let header = frame.header(self.context.get(QpContext::KEEP_VLAN), &mut buffer);
        let mut len = u32::try_from(header.len()).unwrap_or_default();
        self.aim_receive(res, 0, len)?;
        res.target.write(header);
        self.aim_receive(res, len, payload.len())?;
        payload.deliver(0, &res.target);
        len += payload.len();
        if self.context.get(QpContext::KEEP_FCS) {
            self.aim_receive(res, len, FCS_BYTES)?;
            res.target.write(&frame.fcs());
            len += FCS_BYTES;
        }
        Ok(len)
    }
}
