//! Flow tables, their groups and their entries.

use crate::layout::codes;

codes! {
    /// `fs_core.h`, `FS_FT_*`. These are the types that the card has.
    TableType: u8 {
        NicRx = 0 "nic_rx",
        NicTx = 1 "nic_tx",
        /// For what a vport gets, and for what it sends.
        EgressAcl = 2 "egress_acl",
        IngressAcl = 3 "ingress_acl",
        Fdb = 4 "fdb",
        RdmaRx = 7 "rdma_rx",
    }

    /// `MLX5_FLOW_TABLE_MISS_ACTION_*`.
    MissAction: u8 {
        Default = 0 "DEF",
        Forward = 1 "FWD",
        /// RoCE that misses goes to the NIC's tables.
        SwitchDomain = 2 "SWITCH_DOMAIN",
    }

    /// `MLX5_IFC_FLOW_DESTINATION_TYPE_*`.
    DestinationType: u8 {
        Vport = 0 "vport",
        Table = 1 "table",
        Tir = 2 "tir",
        Uplink = 8 "uplink",
    }
}

/// `MLX5_FLOW_CONTEXT_ACTION_*`.
pub mod action {
    pub const ALLOW: u16 = 0x01;
    pub const DROP: u16 = 0x02;
    pub const FORWARD: u16 = 0x04;
    pub const COUNT: u16 = 0x08;
    pub const MODIFY_HEADER: u16 = 0x40;
}

ifc! {
    CreateFlowTableIn[0x30] = create_flow_table_in | modify_flow_table_in {
        TABLE_TYPE: TableType = (0x80, 8);
    }, nested {
        FLOW_TABLE_CONTEXT = 0xc0;
    }

    FlowTableContext[0x18] = flow_table_context {
        SW_OWNER: bool = (0x2, 1);
        TERMINATION_TABLE: bool = (0x3, 1);
        TABLE_MISS_ACTION: MissAction = (0x4, 4);
        LEVEL: u8 = (0x8, 8);
        LOG_SIZE: u8 = (0x18, 8);
        TABLE_MISS_ID: u32 = (0x28, 24);
    }

    FlowTableNumber[0x10] = create_flow_table_out {
        TABLE_ID: u32 = (0x48, 24);
    }

    /// How every command on a table names it.
    FlowTableIn[0x18] = destroy_flow_table_in | modify_flow_table_in | set_flow_table_root_in | create_flow_group_in | destroy_flow_group_in | set_fte_in | delete_fte_in {
        OTHER_VPORT: bool = (0x40, 1);
        VPORT_NUMBER: u16 = (0x50, 16);
        TABLE_TYPE: TableType = (0x80, 8);
        TABLE_ID: u32 = (0xa8, 24);
    }

    CreateFlowGroupIn[0x40] = create_flow_group_in {
        START_FLOW_INDEX: u32 = (0xe0, 32);
        END_FLOW_INDEX: u32 = (0x120, 32);
        /// A bit for each part of the mask that counts.
        MATCH_CRITERIA_ENABLE: u8 = (0x1f8, 8);
    }, nested {
        MATCH_CRITERIA = 0x200;
    }

    FlowGroupNumber[0x10] = create_flow_group_out {
        GROUP_ID: u32 = (0x48, 24);
    }

    DestroyFlowGroupIn[0x1c] = destroy_flow_group_in {
        GROUP_ID: u32 = (0xc0, 32);
    }

    FlowEntryIn[0x24] = set_fte_in | delete_fte_in {
        FLOW_INDEX: u32 = (0x100, 32);
    }

    SetFteIn[0x40] = set_fte_in {
        IGNORE_FLOW_LEVEL: bool = (0xc0, 1);
    }, nested {
        FLOW_CONTEXT = 0x200;
    }

    /// Its destinations come first in the list, and then its counters.
    FlowContext[0x40] = flow_context {
        GROUP_ID: u32 = (0x20, 32);
        FLOW_TAG: u32 = (0x48, 24);
        ACTION: u16 = (0x70, 16);
        EXTENDED_DESTINATION: bool = (0x80, 1);
        DESTINATION_LIST_SIZE: u32 = (0x88, 24);
        FLOW_COUNTER_LIST_SIZE: u32 = (0xa8, 24);
        MODIFY_HEADER_ID: u32 = (0xe0, 32);
    }, nested {
        MATCH_VALUE = 0x200;
        DESTINATION = 0x1800;
    }

    FlowDestination[0x8] = dest_format_struct {
        DESTINATION_TYPE: DestinationType = (0x0, 8);
        DESTINATION_ID: u32 = (0x8, 24);
    }

    /// A mask or a value.
    MatchParam[0x200] = fte_match_param {}, nested {
        OUTER_HEADERS = 0x0;
        MISC_PARAMETERS = 0x200;
        MISC_PARAMETERS_2 = 0x600;
    }

    OuterHeaders[0x40] = fte_match_set_lyr_2_4 {
        SMAC_47_16: u32 = (0x0, 32);
        SMAC_15_0: u16 = (0x20, 16);
        /// The one behind any tags.
        ETHERTYPE: u16 = (0x30, 16);
        DMAC_47_16: u32 = (0x40, 32);
        DMAC_15_0: u16 = (0x60, 16);
        FIRST_PRIO: u8 = (0x70, 3);
        FIRST_CFI: bool = (0x73, 1);
        FIRST_VID: u16 = (0x74, 12);
        IP_PROTOCOL: u8 = (0x80, 8);
        IP_DSCP: u8 = (0x88, 6);
        IP_ECN: u8 = (0x8e, 2);
        CVLAN_TAG: bool = (0x90, 1);
        SVLAN_TAG: bool = (0x91, 1);
        FRAG: bool = (0x92, 1);
        IP_VERSION: u8 = (0x93, 4);
        TCP_FLAGS: u16 = (0x97, 9);
        TCP_SPORT: u16 = (0xa0, 16);
        TCP_DPORT: u16 = (0xb0, 16);
        TTL_HOPLIMIT: u8 = (0xd8, 8);
        UDP_SPORT: u16 = (0xe0, 16);
        UDP_DPORT: u16 = (0xf0, 16);
    }, nested {
        SRC_IPV4_SRC_IPV6 = 0x100;
        DST_IPV4_DST_IPV6 = 0x180;
    }

    MiscParameters[0x20] = fte_match_set_misc {
        SOURCE_SQN: u32 = (0x8, 24);
        SOURCE_ESWITCH_OWNER_VHCA_ID: u16 = (0x20, 16);
        SOURCE_PORT: u16 = (0x30, 16);
        OUTER_SECOND_PRIO: u8 = (0x40, 3);
        OUTER_SECOND_CFI: bool = (0x43, 1);
        OUTER_SECOND_VID: u16 = (0x44, 12);
        OUTER_SECOND_CVLAN_TAG: bool = (0x60, 1);
        OUTER_SECOND_SVLAN_TAG: bool = (0x62, 1);
        OUTER_IPV6_FLOW_LABEL: u32 = (0xec, 20);
    }

    MiscParameters2[0x30] = fte_match_set_misc2 {
        METADATA_REG_C_0: u32 = (0x160, 32);
    }

    AllocFlowCounterIn[0x10] = alloc_flow_counter_in {
        FLOW_COUNTER_BULK_LOG_SIZE: u8 = (0x73, 5);
        FLOW_COUNTER_BULK: u8 = (0x78, 8);
    }

    FlowCounterNumber[0x10] = alloc_flow_counter_out | dealloc_flow_counter_in {
        FLOW_COUNTER_ID: u32 = (0x40, 32);
    }

    QueryFlowCounterIn[0x20] = query_flow_counter_in {
        CLEAR: bool = (0xc0, 1);
        /// 0 is one that must exist.
        NUM_OF_COUNTERS: u16 = (0xd0, 16);
        FLOW_COUNTER_ID: u32 = (0xe0, 32);
    }

    QueryFlowCounterOut[0x10] = query_flow_counter_out {}, nested {
        FLOW_STATISTICS = 0x80;
    }

    AllocModifyHeaderIn[0x10] = alloc_modify_header_context_in {
        TABLE_TYPE: TableType = (0x60, 8);
        NUM_OF_ACTIONS: u8 = (0x78, 8);
    }, nested {
        ACTIONS = 0x80;
    }

    ModifyHeaderNumber[0x10] = alloc_modify_header_context_out | dealloc_modify_header_context_in {
        MODIFY_HEADER_ID: u32 = (0x40, 32);
    }

    SetAction[0x8] = set_action_in {
        ACTION_TYPE: u8 = (0x0, 4);
        FIELD: u16 = (0x4, 12);
        OFFSET: u8 = (0x13, 5);
        /// 0 is 32 bits.
        LENGTH: u8 = (0x1b, 5);
        DATA: u32 = (0x20, 32);
    }
}

impl SetAction {
    /// `MLX5_ACTION_TYPE_SET`, and `MLX5_ACTION_IN_FIELD_METADATA_REG_C_0`.
    pub const SET: u8 = 1;
    pub const REG_C_0: u16 = 0x51;
}
