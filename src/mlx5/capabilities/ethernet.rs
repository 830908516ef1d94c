//! What the card says of itself when its port is Ethernet.

use super::{Capabilities, FunctionKind};
use crate::ib::ROCE_PORT;
use crate::layout::Layout;
use crate::mlx5::cmd::role;
use crate::mlx5::ifc::{
    EswitchCaps, EswitchFlowCaps, EthernetCaps, HcaCap, MatchCaps, NicFlowCaps, Opcode, RAW_TX,
    RoceCaps, TableCaps, TableType,
};
use crate::mlx5::{Mlx5, flow};
use crate::rdma::{Adapter, Link, ObjectKind};

/// Of each kind of object between a flow table and a queue.
pub const LOG_OBJECTS: u8 = 16;
pub const LOG_RQT_SIZE: u8 = 11;
pub const LOG_WQ_SIZE: u8 = 15;
/// A vport's lists of unicast addresses, multicast addresses and VLANs.
pub const LOG_LIST_SIZES: [u8; 3] = [7, 11, 12];
pub const LOG_L2_TABLE: u8 = 16;
pub const LOG_COUNTER_BULK: u8 = 15;
/// RoCE v2 takes its source ports from the dynamic range.
pub const FIRST_UDP_PORT: u16 = 0xc000;
/// A bridge that is offloaded asks for a table of 2^20 entries.
const LOG_FDB_SIZE: u8 = 22;

pub(super) fn is_for_ethernet(opcode: Opcode) -> bool {
    use {ObjectKind as K, Opcode as O};
    let has_own_kind = role(opcode).is_some_and(|(_, kind)| {
        matches!(kind, K::TransportDomain | K::Tis | K::Tir | K::Rqt)
            || matches!(
                kind,
                K::FlowTable | K::FlowGroup | K::FlowEntry | K::FlowCounter | K::ModifyHeader
            )
    });
    has_own_kind
        || is_for_eswitch(opcode)
        || (O::CreateSq.0..=O::QueryRq.0).contains(&opcode.0)
        || matches!(
            opcode,
            O::QueryVportState
                | O::QueryNicVportContext
                | O::ModifyNicVportContext
                | O::QueryRoceAddress
                | O::SetRoceAddress
        )
}

fn is_for_eswitch(opcode: Opcode) -> bool {
    use Opcode as O;
    matches!(
        opcode,
        O::ModifyVportState
            | O::QueryEswVportContext
            | O::ModifyEswVportContext
            | O::SetL2TableEntry
            | O::DeleteL2TableEntry
    )
}

impl Capabilities {
    pub(super) fn offers_on_ethernet(&self, opcode: Opcode, kind: FunctionKind) -> bool {
        match opcode {
            _ if is_for_eswitch(opcode) => self.manages_eswitch(kind),
            Opcode::SetRoceAddress => kind.link == Link::Eth && self.caps.roce,
            _ => kind.link == Link::Eth,
        }
    }

    pub(in crate::mlx5) fn manages_eswitch(&self, kind: FunctionKind) -> bool {
        kind.is_pf() && kind.link == Link::Eth && self.caps.eswitch_manager
    }

    pub(super) fn advertise_ethernet(&self, kind: FunctionKind, reply: &mut HcaCap) {
        use HcaCap as C;
        let (is_manager, has_strides) = (self.manages_eswitch(kind), self.caps.striding_rq);
        for (field, is_on) in [
            (C::ETH_NET_OFFLOADS, true),
            (C::NIC_FLOW_TABLE, true),
            (C::VPORT_COUNTERS, true),
            (C::DISABLE_LOCAL_LB_UC, true),
            (C::DISABLE_LOCAL_LB_MC, true),
            (C::MODIFY_RQ_COUNTER_SET_ID, true),
            (C::NIC_RECEIVE_STEERING_DISCARD, true),
            (C::ROCE, self.caps.roce),
            (C::STRIDING_RQ, has_strides),
            (C::EXT_STRIDE_NUM_RANGE, has_strides),
            (C::UMR_PTR_RLKY, true),
            (C::VPORT_GROUP_MANAGER, is_manager),
            (C::ESWITCH_MANAGER, is_manager),
            (C::NIC_VPORT_CHANGE_EVENT, is_manager),
            (C::IPOIB_BASIC_OFFLOADS, false),
            (C::APM, false),
            (C::TAG_MATCHING, false),
            (C::RNDV_OFFLOAD_RC, false),
        ] {
            reply.set(field, is_on);
        }
        let [unicast, multicast, vlans] = LOG_LIST_SIZES;
        for (field, value) in [
            (C::PORT_TYPE, 1),
            (C::LOG_MAX_TRANSPORT_DOMAIN, LOG_OBJECTS),
            (C::LOG_MAX_TIR, LOG_OBJECTS),
            (C::LOG_MAX_TIS, LOG_OBJECTS),
            (C::LOG_MAX_RQT, LOG_OBJECTS),
            (C::LOG_MAX_RQT_SIZE, LOG_RQT_SIZE),
            (C::LOG_MAX_RQ, self.limits.log_max_qp),
            (C::LOG_MAX_SQ, self.limits.log_max_qp),
            (C::LOG_MAX_WQ_SZ, LOG_WQ_SIZE),
            (C::LOG_MIN_STRIDE_SZ_RQ, 6),
            (C::LOG_MAX_STRIDE_SZ_RQ, 13),
            (C::LOG_MAX_CURRENT_UC_LIST, unicast),
            (C::LOG_MAX_CURRENT_MC_LIST, multicast),
            (C::LOG_MAX_VLAN_LIST, vlans),
            (C::LOG_MAX_L2_TABLE, LOG_L2_TABLE * u8::from(is_manager)),
            (C::LOG_MAX_FLOW_COUNTER_BULK, LOG_COUNTER_BULK),
        ] {
            reply.set(field, value);
        }
        reply.set(C::MAX_FLOW_COUNTER_15_0, u16::MAX);
        reply.set(C::UCTX_CAP, RAW_TX);
    }

    pub(in crate::mlx5) fn offloads(&self) -> EthernetCaps {
        use EthernetCaps as C;
        let flags = [
            C::CSUM_CAP,
            C::VLAN_CAP,
            C::SELF_LB_EN_MODIFIABLE,
            C::REG_UMR_SQ,
            C::SCATTER_FCS,
        ];
        (flags
            .into_iter()
            .fold(C::default(), |caps, flag| caps.with(flag, true)))
        .with(C::MAX_LSO_CAP, Mlx5::LOG_MAX_LSO)
        .with(C::WQE_INLINE_MODE, 2)
        .with(C::RSS_IND_TBL_CAP, LOG_RQT_SIZE)
        .with(
            C::ENHANCED_MULTI_PKT_SEND_WQE,
            self.caps.enhanced_multi_pkt_send_wqe,
        )
    }

    pub(in crate::mlx5) fn roce(&self) -> RoceCaps {
        use RoceCaps as C;
        C::default()
            .with(C::SW_R_ROCE_SRC_UDP_PORT, true)
            .with(C::L3_TYPE, 0b111)
            .with(C::ROCE_VERSION, 0b101)
            .with(C::R_ROCE_DEST_UDP_PORT, ROCE_PORT)
            .with(C::R_ROCE_MIN_SRC_UDP_PORT, FIRST_UDP_PORT)
            .with(C::R_ROCE_MAX_SRC_UDP_PORT, u16::MAX)
            .with(
                C::ROCE_ADDRESS_TABLE_SIZE,
                self.limits.roce_address_table_size,
            )
    }

    /// `None` for a type that the function does not have.
    pub(in crate::mlx5) fn table(&self, table: TableType, kind: FunctionKind) -> Option<TableCaps> {
        use {MatchCaps as M, TableCaps as C, TableType as T};
        let is_manager = self.manages_eswitch(kind);
        let log_size = match table {
            T::NicRx | T::NicTx => self.limits.log_max_ft_size,
            // The driver makes one of the first for switchdev mode.
            T::RdmaRx | T::IngressAcl | T::EgressAcl if is_manager => self.limits.log_max_ft_size,
            T::Fdb if is_manager => LOG_FDB_SIZE,
            _ => return None,
        };
        let flags = [
            C::FT_SUPPORT,
            C::FLOW_COUNTER,
            C::FLOW_MODIFY_EN,
            C::MODIFY_ROOT,
            C::IDENTIFIED_MISS_TABLE_MODE,
            C::FLOW_TABLE_MODIFY,
            C::RESET_ROOT_TO_DEFAULT,
        ];
        let may_mark = u8::from(table == T::IngressAcl);
        let mut caps = (flags
            .into_iter()
            .fold(C::default(), |caps, flag| caps.with(flag, true)))
        .with(C::TABLE_MISS_ACTION_DOMAIN, table == T::RdmaRx)
        .with(C::LOG_MAX_FT_SIZE, log_size)
        .with(C::MAX_FT_LEVEL, self.limits.max_ft_level)
        .with(C::LOG_MAX_FT_NUM, LOG_OBJECTS)
        .with(C::LOG_MAX_FLOW, log_size)
        .with(C::LOG_MAX_DESTINATION, flow::LOG_DESTINATIONS)
        .with(C::LOG_MAX_FLOW_COUNTER, flow::LOG_COUNTERS)
        .with(C::LOG_MAX_MODIFY_HEADER_CONTEXT, LOG_OBJECTS * may_mark)
        .with(
            C::MAX_MODIFY_HEADER_ACTIONS,
            flow::MOST_HEADER_ACTIONS * may_mark,
        );
        // Every field that has a name here is one that a key has.
        let mut fields = M::default();
        M::FIELDS
            .iter()
            .for_each(|field| _ = field.set(&mut fields.0, 1));
        fields.set(M::SOURCE_ESWITCH_PORT, is_manager);
        fields.set(M::METADATA_REG_C_0, is_manager);
        caps.put(C::FT_FIELD_SUPPORT, &fields);
        caps.put(C::FT_FIELD_BITMASK_SUPPORT, &fields);
        Some(caps)
    }

    pub(in crate::mlx5) fn nic_tables(&self, kind: FunctionKind) -> NicFlowCaps {
        use {NicFlowCaps as C, TableType as T};
        let mut reply = C::default().with(C::NIC_RX_MULTI_PATH_TIRS, true);
        for (place, table) in [
            (C::FLOW_TABLE_PROPERTIES_NIC_RECEIVE, T::NicRx),
            (C::FLOW_TABLE_PROPERTIES_NIC_RECEIVE_RDMA, T::RdmaRx),
            (C::FLOW_TABLE_PROPERTIES_NIC_TRANSMIT, T::NicTx),
        ] {
            reply.put(place, &self.table(table, kind).unwrap_or_default());
        }
        reply
    }

    pub(in crate::mlx5) fn eswitch_tables(&self, kind: FunctionKind) -> EswitchFlowCaps {
        use {EswitchFlowCaps as C, TableType as T};
        let mut reply = C::default().with(C::FDB_TO_VPORT_REG_C_ID, 1);
        for (place, table) in [
            (C::FLOW_TABLE_PROPERTIES_NIC_ESW_FDB, T::Fdb),
            (C::FLOW_TABLE_PROPERTIES_ESW_ACL_INGRESS, T::IngressAcl),
            (C::FLOW_TABLE_PROPERTIES_ESW_ACL_EGRESS, T::EgressAcl),
        ] {
            reply.put(place, &self.table(table, kind).unwrap_or_default());
        }
        reply
    }

    /// With an ACL on the uplink, the driver tells vports apart by metadata. It puts no representor
    /// in a bridge without that (`mlx5_esw_bridge_ingress_table_init`).
    pub(in crate::mlx5) fn eswitch() -> EswitchCaps {
        use EswitchCaps as C;
        C::default()
            .with(C::VPORT_CVLAN_STRIP, true)
            .with(C::VPORT_CVLAN_INSERT_IF_NOT_EXIST, true)
            .with(C::ESW_UPLINK_INGRESS_ACL, true)
            .with(C::NIC_VPORT_NODE_GUID_MODIFY, true)
    }
}
