//! Unreliable datagrams: UD QPs, and QP0 and QP1.

use super::execute::Refusal;
use super::wqe::{Lso, SendWqe};
use super::{Step, offload};
use crate::hca::Link;
use crate::hca::abi::{
    ControlSegment, Cqe, DatagramSegment, InitHca, QpContext, QpPath, Syndrome, cqe_opcode,
};
use crate::hca::counters::Diagnostic;
use crate::hca::ip::Ip;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Bth, Deth, Gid, Grh, Headers, Layout, Lrh, Mtu, Trailer, Transport, VL15};
use crate::packet::Packet;

/// Every receive starts with room for a GRH, whether or not one came.
const GRH_SPACE: u32 = 40;
/// A Q_Key with this bit stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;
const ICRC_SIZE: u32 = 4;

impl Qp {
    /// Sends a datagram, or segment number `segment` of a large send.
    #[inline(never)]
    pub(super) fn send_datagram(
        &mut self,
        res: &mut Resources,
        wqe: &SendWqe,
        (address, lso): (&DatagramSegment, Option<&Lso>),
        segment: u32,
        packet: &mut Packet,
    ) -> Result<Step, Syndrome> {
        use DatagramSegment as A;
        if res.setup.get(InitHca::UD_AV_PORT_CHECK) && address.get(A::PORT) != self.port() {
            return Err(Syndrome::LocalQpOperation);
        }
        // The context always says 4096, so the port's MTU is the real limit.
        packet.mtu = match res.eth[self.port()].link {
            Link::Eth => res.eth[self.port()].roce_mtu(),
            Link::Ib => res.node[self.port()].mtu(),
        };
        self.gather_packet(
            res,
            (wqe, lso),
            (segment, packet.mtu.bytes()),
            &mut packet.payload,
        )?
        .apply(&mut packet.payload, Ip::in_datagram);

        let qkey = Some(address.get(A::QKEY)).filter(|qkey| qkey & CONTROLLED_QKEY == 0);
        packet.headers = Headers {
            bth: Bth {
                first: true,
                last: true,
                solicited: wqe.control.get(ControlSegment::SOLICITED),
                pkey: res.node[self.port()].pkey(self.path().get(QpPath::PKEY_INDEX)),
                dest_qp: address.get(A::DEST_QP),
                psn: self.requester.send_psn,
                ..Bth::default()
            },
            deth: Deth {
                qkey: qkey.unwrap_or(self.context.get(QpContext::QKEY)),
                src_qp: self.qpn,
            },
            trailer: wqe.trailer,
            ..self.route(res, address)
        };
        Ok(Step::Sent {
            force_loopback: address.get(A::FORCE_LOOPBACK)
                || wqe.control.get(ControlSegment::FORCE_LOOPBACK),
        })
    }

    /// The headers that come before the BTH.
    fn route(&self, res: &Resources, address: &DatagramSegment) -> Headers {
        use DatagramSegment as A;
        let dgid = Gid {
            prefix: address.get(A::DGID_PREFIX),
            guid: address.get(A::DGID_GUID),
        };
        let grh = |sgid| {
            let class = address.get(A::TCLASS_FLOW_LABEL);
            Grh::new(sgid, dgid, class, address.get(A::HOP_LIMIT))
        };
        let (port, ethernet) = (&res.node[self.port()], &res.eth[self.port()]);
        let gid_index =
            (self.path()).source_gid(address.get(A::GID_INDEX), ethernet.link == Link::Eth);
        match ethernet.link {
            Link::Eth => Headers {
                eth: Some(self.ethernet_to(ethernet, address, gid_index)),
                grh: Some(grh(ethernet.gid(gid_index))),
                ..Headers::default()
            },
            Link::Ib => Headers {
                lrh: Lrh {
                    vl: 0,
                    sl: address.get(A::SL),
                    dlid: address.get(A::DLID),
                    slid: port.lid(address.get(A::PATH_BITS)),
                },
                grh: address.get(A::GRH).then(|| grh(port.gid(gid_index))),
                ..Headers::default()
            },
        }
    }

    /// The driver has written every header (`build_mlx_header`), and a stand-in for the ICRC.
    #[inline(never)]
    pub(super) fn send_mlx(
        &mut self,
        res: &mut Resources,
        wqe: &SendWqe,
        packet: &mut Packet,
    ) -> Result<Step, Syndrome> {
        let len = wqe
            .len
            .checked_sub(ICRC_SIZE)
            .filter(|&len| len <= Mtu::MAX.bytes())
            .ok_or(Syndrome::LocalLength)?;
        res.gather(&self.accessor(), 0, wqe.len, &mut packet.payload)?;
        let bytes = packet.payload.make_owned();
        let parsed = match res.eth[self.port()].link {
            Link::Eth => Headers::parse_roce_unchecked(bytes)
                .filter(|(headers, _)| headers.bth.transport == Transport::Ud),
            Link::Ib => Headers::parse_datagram(&bytes[..len as usize]),
        };
        let (mut headers, payload) = parsed.ok_or(Syndrome::LocalQpOperation)?;
        let start = (headers.route_bytes() + headers.transport_bytes(1) - ICRC_SIZE) as usize;
        bytes.truncate(start + payload.len());
        bytes.drain(..start);
        if headers.eth.is_none() && !wqe.control.get(ControlSegment::SOURCE_LID_GIVEN) {
            let port = &res.node[self.port()];
            headers.lrh.slid = port.lid(port.path_bits(headers.lrh.slid));
        }
        (packet.headers, packet.mtu) = (headers, Mtu::MAX);
        Ok(Step::Sent {
            force_loopback: wqe.control.get(ControlSegment::FORCE_LOOPBACK),
        })
    }

    #[inline(never)]
    pub(in crate::hca) fn on_datagram(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        pkey_index: u8,
    ) {
        let headers = &packet.headers;
        let is_smp = headers.lrh.vl == VL15;
        if !is_smp && headers.deth.qkey != self.context.get(QpContext::QKEY) {
            return res.node[self.port()].reject_qkey(headers);
        }
        match self.place_datagram(res, packet) {
            Ok(()) => {}
            Err(Refusal::Receive(syndrome)) => return self.fail_receive(res, syndrome),
            Err(_) if is_smp => return res.node[self.port()].count_dropped_smp(),
            Err(_) => return res.counters.count(Diagnostic::DatagramDropped),
        }
        let (opcode, immediate) = match headers.trailer {
            Trailer::Immediate(data) => (cqe_opcode::SEND_WITH_IMMEDIATE, data),
            _ => (cqe_opcode::SEND, pkey_index.into()),
        };
        let port = &res.node[self.port()];
        let mut cqe = Cqe::default()
            .with(Cqe::OPCODE, opcode)
            .with(Cqe::IMMEDIATE, immediate)
            .with(Cqe::BYTE_COUNT, GRH_SPACE + packet.payload.len())
            .with(Cqe::GRH, headers.grh.is_some())
            .with(
                Cqe::PATH_BITS,
                if port.has_lid(headers.lrh.dlid) {
                    port.path_bits(headers.lrh.dlid)
                } else {
                    0
                },
            )
            .with(Cqe::SOURCE_QPN, headers.deth.src_qp)
            .with_source(headers);
        // On Ethernet, the source's MAC is where the checksums' status would be.
        if res.setup.get(InitHca::IPOIB_CHECKSUM)
            && headers.eth.is_none()
            && let Some(ip) = Ip::in_datagram(&packet.payload)
        {
            offload::verify_checksums(&packet.payload, &ip, &mut cqe);
        }
        self.complete_receive(res, cqe, headers.bth.solicited);
    }

    fn place_datagram(&mut self, res: &mut Resources, packet: &Packet) -> Result<(), Refusal> {
        self.hold_receive(res, 0)?;
        if let Some(grh) = packet.grh() {
            self.aim_receive(res, 0, GRH_SPACE)?;
            res.target.write(&grh.0);
        }
        self.aim_receive(res, GRH_SPACE, packet.payload.len())?;
        packet.payload.deliver(0, &res.target);
        Ok(())
    }
}
