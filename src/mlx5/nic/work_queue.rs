//! SQs and RQs. To the transport, each is a raw QP that has only one of its queues.

use crate::layout::Layout;
use crate::mlx5::capabilities::ethernet::LOG_WQ_SIZE;
use crate::mlx5::ifc::{
    LOG_SEND_BLOCK, Qpc, ReceiveType, Rqc, ServiceType, Sqc, Status, Wq, WqType,
};
use crate::rdma::Striding;
use Qpc as C;

/// The most data in one send, a large one included.
const LOG_MAX_SEND: u8 = 18;

/// What CREATE_SQ or CREATE_RQ gave.
#[derive(Clone, Copy)]
pub enum WorkQueue {
    Send {
        context: Sqc,
        wq: Wq,
        /// That of its TIS. A queue that has no TIS sends no frame.
        domain: Option<u32>,
        takes_multi_packet: bool,
    },
    Receive {
        context: Rqc,
        wq: Wq,
    },
}

impl WorkQueue {
    pub fn wq(&self) -> &Wq {
        match self {
            Self::Send { wq, .. } | Self::Receive { wq, .. } => wq,
        }
    }

    pub fn tis(&self) -> Option<u32> {
        match self {
            Self::Send {
                context, domain, ..
            } => domain.and(Some(context.get(Sqc::TIS_NUM_0))),
            Self::Receive { .. } => None,
        }
    }

    #[inline]
    pub fn domain(&self) -> Option<u32> {
        match self {
            Self::Send { domain, .. } => *domain,
            Self::Receive { .. } => None,
        }
    }

    pub fn striding(&self) -> Option<Striding> {
        let wq = self.wq();
        // The codes from 10 on stand for fewer than 512 strides.
        let log_strides = (wq.get(Wq::LOG_WQE_NUM_OF_STRIDES) + 6) % 16 + 3;
        let striding = Striding {
            log_stride_bytes: wq.get(Wq::LOG_WQE_STRIDE_SIZE) + 6,
            strides: 1 << log_strides,
            padding: 2 * u32::from(wq.get(Wq::TWO_BYTE_SHIFT_EN)),
            is_linked: wq.get(Wq::WQ_TYPE) == WqType::LinkedStriding,
        };
        (striding.is_linked || wq.get(Wq::WQ_TYPE) == WqType::CyclicStriding).then_some(striding)
    }

    /// The context of the QP that it is. `is_kernels` lets an SQ give an mkey its pages.
    pub fn as_qp(&self, is_kernels: bool) -> Result<Qpc, Status> {
        let wq = self.wq();
        let (log_size, log_stride) = (wq.get(Wq::LOG_WQ_SZ), wq.get(Wq::LOG_WQ_STRIDE));
        let is_cyclic = wq.get(Wq::WQ_TYPE) == WqType::Cyclic;
        let (qp, cqn, is_valid) = match self {
            Self::Send { context, .. } => (
                C::default()
                    .with(C::ST, ServiceType::Sq)
                    .with(C::RQ_TYPE, ReceiveType::None)
                    .with(C::LOG_SQ_SIZE, log_size)
                    .with(C::LOG_MSG_MAX, LOG_MAX_SEND)
                    .with(C::UAR_PAGE, wq.get(Wq::UAR_PAGE))
                    .with(C::USER_INDEX, context.get(Sqc::USER_INDEX))
                    .with(C::RLKY, is_kernels && context.get(Sqc::REG_UMR)),
                context.get(Sqc::CQN),
                is_cyclic && log_stride == LOG_SEND_BLOCK && !context.get(Sqc::HAIRPIN),
            ),
            Self::Receive { context, .. } => (
                C::default()
                    .with(C::ST, ServiceType::Rq)
                    .with(C::NO_SQ, true)
                    .with(C::LOG_RQ_SIZE, log_size)
                    .with(C::LOG_RQ_STRIDE, log_stride.saturating_sub(4))
                    .with(C::WQ_SIGNATURE, wq.get(Wq::WQ_SIGNATURE))
                    .with(C::USER_INDEX, context.get(Rqc::USER_INDEX))
                    .with(C::COUNTER_SET_ID, context.get(Rqc::COUNTER_SET_ID)),
                context.get(Rqc::CQN),
                // A CQE has 16 bits for a WQE's strides.
                self.striding()
                    .map_or(is_cyclic, |own| own.strides <= 1 << 16 && log_stride >= 5)
                    && (4..=9).contains(&log_stride)
                    && context.get(Rqc::MEM_RQ_TYPE) == 0
                    && !context.get(Rqc::HAIRPIN),
            ),
        };
        let qp = qp
            .with(C::PD, wq.get(Wq::PD))
            .with(C::CQN_SND, cqn)
            .with(C::CQN_RCV, cqn);
        (is_valid && log_size <= LOG_WQ_SIZE)
            .then_some(qp)
            .ok_or(Status::BadParam)
    }
}
