//! Showing work requests to hooks.

use super::wqe::{LocalWork, SendWqe, Work};
use super::wqe_buffer::Segment;
use crate::hca::abi::{ControlSegment, DataSegment, RemoteAddressSegment};
use crate::hca::hook::parts::{Queue, WqeHead};
use crate::hca::hook::{Kind, Subject};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Layout, Operation};

impl Qp {
    /// A WQE that could not be decoded shows only its control segment.
    #[cold]
    pub(super) fn show_send(
        &self,
        res: &mut Resources,
        index: u32,
        control: ControlSegment,
        wqe: Option<&SendWqe>,
    ) {
        let mut subject =
            self.wqe_subject(res, Queue::Send, index, wqe.map_or(0, |wqe| wqe.len.into()));
        subject.push("control", &control);
        match wqe.map(|wqe| &wqe.work) {
            None => {
                res.hooks.see(&mut subject);
                return;
            }
            Some(Work::Connected(operation, reth)) if *operation != Operation::Send => {
                let remote = RemoteAddressSegment::default()
                    .with(RemoteAddressSegment::ADDRESS, reth.address)
                    .with(RemoteAddressSegment::RKEY, reth.rkey);
                subject.push("remote", &remote);
            }
            Some(Work::Datagram(address, _)) => subject.push("datagram", address),
            Some(Work::Local(LocalWork::Bind(segment))) => subject.push("bind", segment),
            Some(Work::Local(LocalWork::FastRegister(segment))) => {
                subject.push("fast_register", segment)
            }
            Some(_) => {}
        }
        show_with_data(res, subject);
    }

    /// The receive must be in `res.wqe`.
    #[cold]
    pub(super) fn show_receive(&self, res: &mut Resources, index: u32) {
        let subject = self.wqe_subject(res, Queue::Receive, index, res.wqe.data_len().unwrap_or(0));
        show_with_data(res, subject);
    }

    fn wqe_subject(&self, res: &Resources, queue: Queue, index: u32, len: u64) -> Subject {
        let head = WqeHead::default()
            .with(WqeHead::WQE, queue)
            .with(WqeHead::FUNCTION, self.owner.0)
            .with(WqeHead::QPN, self.qpn)
            .with(WqeHead::INDEX, index)
            .with(WqeHead::LENGTH, len);
        res.subject(Kind::Wqe, &head)
    }
}

fn show_with_data(res: &mut Resources, mut subject: Subject) {
    for segment in res.wqe.segments().flatten() {
        let sge = DataSegment::default().with(
            DataSegment::BYTE_COUNT,
            u32::try_from(segment.len()).unwrap_or(u32::MAX),
        );
        subject.push(
            "sge",
            &match segment {
                Segment::Inline(_) => sge.with(DataSegment::INLINE, true),
                Segment::Pointer(range) => sge
                    .with(DataSegment::LKEY, range.key)
                    .with(DataSegment::ADDRESS, range.address),
            },
        );
    }
    res.hooks.see(&mut subject);
}
