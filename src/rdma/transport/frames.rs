//! Receiving Ethernet frames: one in each WQE, or one after another in its strides.

use super::execute::Refusal;
use super::{Failure, Receiver, Scratch};
use crate::dma::Reader;
use crate::ib::Syndrome;
use crate::packet::{FCS_BYTES, Frame};
use crate::rdma::{
    Accessor, Adapter, Arrival, Core, Endpoint, Keys, Memory, ReceiveQueue, Received, Strides,
    Striding, Violation,
};

/// An Ethernet frame, as a raw QP is to get it.
pub struct RawFrame<'a> {
    pub frame: &'a Frame<'a>,
    pub keeps_tag: bool,
    pub keeps_fcs: bool,
    pub marks: Marks,
}

/// What steering tells the driver of a frame.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub hash: u32,
    /// What went into the hash, in the card's own code.
    pub hash_type: u8,
    pub flow_tag: u32,
}

/// A striding queue's progress.
pub(super) struct Striped {
    shape: Striding,
    /// Strides of the receive in hand.
    used: u32,
}

impl Striped {
    pub fn new(shape: Striding) -> Self {
        Self { shape, used: 0 }
    }

    pub fn take<K: Keys>(
        &mut self,
        rq: &mut ReceiveQueue<K>,
        memory: &Memory<K>,
    ) -> Result<Option<u32>, Violation> {
        self.used = 0;
        rq.take_slot(memory, self.shape.is_linked)
    }

    /// The strides for a frame of `len` bytes, or else those that are left. `None` if no WQE has enough.
    #[inline]
    fn allot(&mut self, len: u32) -> Option<Strides> {
        let shape = &self.shape;
        let needed = (len + shape.padding).div_ceil(1 << shape.log_stride_bytes);
        let (first, left) = (self.used, shape.strides - self.used);
        (needed <= shape.strides).then(|| {
            self.used += needed.min(left);
            Strides {
                first,
                count: needed.min(left),
                is_filler: needed > left,
            }
        })
    }
}

impl<A: Adapter> Receiver<A> {
    /// Returns whether a receive was posted for it.
    #[inline]
    pub fn on_frame(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        raw: &RawFrame,
    ) -> Result<bool, Failure> {
        match self.take_frame(qp, core, scratch, raw) {
            Ok(()) => Ok(true),
            Err(Refusal::Receive(syndrome)) => Err(Failure::Receive(syndrome)),
            Err(_) => Ok(false),
        }
    }

    #[inline]
    fn take_frame(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        raw: &RawFrame,
    ) -> Result<(), Refusal> {
        let (packet, mut buffer) = (raw.frame.packet, [0; _]);
        let header = raw.frame.header(raw.keeps_tag, &mut buffer);
        let len = u32::try_from(header.len()).unwrap_or_default()
            + packet.payload.len()
            + FCS_BYTES * u32::from(raw.keeps_fcs);
        // A filler ends its WQE, and the next one has room. So this goes round twice at most.
        loop {
            self.hold(qp, core, scratch, qp.attrs.srq)?;
            let (mut strides, mut offset, mut is_last) = (None, 0, true);
            if let Some(own) = &mut self.striped {
                let allotted = own
                    .allot(len)
                    .ok_or(Refusal::Receive(Syndrome::LocalLength))?;
                offset = (allotted.first << own.shape.log_stride_bytes) + own.shape.padding;
                (strides, is_last) = (Some(allotted), own.used == own.shape.strides);
            }
            let is_filler = strides.is_some_and(|own| own.is_filler);
            if !is_filler {
                self.place_frame(qp, core, scratch, (offset, len), header, raw)?;
                core.adapter.count_received(&qp.card, packet);
            }
            let received = Received {
                packet,
                len: if is_filler { 0 } else { len },
                arrival: Arrival::Frame(raw, strides),
            };
            match is_last {
                true => self.complete(qp, core, received, false),
                false => self.complete_part(qp, core, received),
            }
            if !is_filler {
                return Ok(());
            }
        }
    }

    #[inline]
    fn place_frame(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        Scratch { wqe, target }: &mut Scratch,
        part: (u32, u32),
        header: &[u8],
        raw: &RawFrame,
    ) -> Result<(), Refusal> {
        let Some((pd, data)) = self.load(qp, core, wqe) else {
            qp.note_broken();
            return Err(Refusal::Broken);
        };
        let (who, payload) = (
            Accessor {
                pd,
                ..qp.accessor()
            },
            &raw.frame.packet.payload,
        );
        (data.aim(core, &who, part, target)).map_err(|hitch| Refusal::Receive(hitch.into()))?;
        target.fill(&mut Reader::of(header));
        target.drop_first(header.len());
        target.fill(&mut payload.reader());
        if raw.keeps_fcs {
            target.drop_first(payload.len() as usize);
            target.fill(&mut Reader::of(&raw.frame.fcs()));
        }
        Ok(())
    }
}
