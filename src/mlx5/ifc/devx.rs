//! Fields that only programs use. The kernel's header has them as reserved, so their places are those
//! of rdma-core's `mlx5_ifc.h` and UCX's `ib_mlx5_ifc.h`. Each record lies over the one that it names.

use crate::layout::layout;

/// The `uid` of the kernel's own commands, and that of objects which every program may use.
pub const KERNEL_UID: u16 = 0;
pub const SHARED_UID: u16 = 0xffff;
/// `MLX5_UCTX_CAP_RAW_TX`: the right of a user context whose program has `CAP_NET_RAW`.
pub const RAW_TX: u32 = 1;

layout! {
    /// `cmd_hca_cap`.
    DevxHcaCap[0x100] {
        SIGERR_DOMAIN_AND_SIG_TYPE: bool = bits(0x480, 1);
    }

    /// `qpc`.
    DevxQpc[0xe8] {
        DBR_UMEM_ID: u32 = bits(0x720, 32);
    }

    /// `create_cq_in`, with its `cqc`.
    DevxCqIn[0x110] {
        DBR_UMEM_ID: u32 = bits(0xa0, 32);
        CQ_UMEM_OFFSET: u64 = bits(0x280, 64);
        CQ_UMEM_ID: u32 = bits(0x2c0, 32);
    }

    /// `create_mkey_in`.
    DevxMkeyIn[0x110] {
        MKEY_UMEM_ID: u32 = bits(0x320, 32);
        MKEY_UMEM_OFFSET: u64 = bits(0x340, 64);
    }
}
