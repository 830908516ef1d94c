//! Commands for a vport's Ethernet side, and for its counters.

use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::Mac;
use crate::ib::attributes::PortInfo;
use crate::layout::{Code, Layout};
use crate::mlx5::capabilities::ethernet::{LOG_L2_TABLE, LOG_LIST_SIZES};
use crate::mlx5::eswitch::{self, Changes, LONGEST_FRAME, NicVport};
use crate::mlx5::ifc::{
    EswVportBox, EswVportContext, EswVportSelect, KERNEL_UID, L2EntryIn, ModifyEswVportIn,
    ModifyNicVportIn, NicVportContext, NicVportSelect, Opcode, QueryNicVportIn, QueryNicVportOut,
    RoceAddress, RoceAddressIn, Status, VnicEnv, VnicEnvOut, VportCounterIn, VportIn, VportStateIn,
    VportStateOut,
};
use crate::mlx5::{Core, PORT};
use crate::pci::Function;
use NicVportContext as C;

/// The vport that a command is about. Only the PF's driver may name one.
pub(super) fn named(core: &Core, input: &Input) -> Result<Function, Status> {
    let head: VportIn = input.record()?;
    if !head.get(VportIn::OTHER_VPORT) {
        return Ok(input.function());
    }
    let vport = core
        .adapter
        .eswitch
        .vports
        .find(head.get(VportIn::VPORT_NUMBER));
    let is_manager = (input.function(), input.uid()) == (Function::PF, KERNEL_UID);
    vport.filter(|_| is_manager).ok_or(Status::BadParam)
}

/// For `devlink health diagnose` and `ethtool -S`.
pub fn query_environment(core: &Core, input: &Input) -> Outcome {
    let count = core.adapter.eswitch.vports[named(core, input)?]
        .counters
        .unsteered;
    let counters = VnicEnv::default().with(VnicEnv::NIC_RECEIVE_STEERING_DISCARD, count);
    Ok(Output::default().with(VnicEnvOut::VPORT_ENV, &counters))
}

pub fn query_counters(core: &mut Core, input: &Input) -> Outcome {
    let function = named(core, input)?;
    let counters = &mut core.adapter.eswitch.vports[function].counters;
    let output = Output::of(&counters.report());
    if input.record::<VportCounterIn>()?.get(VportCounterIn::CLEAR) {
        *counters = Default::default();
    }
    Ok(output)
}

pub fn query_state(core: &Core, input: &Input) -> Outcome {
    let vport = &core.adapter.eswitch.vports[named(core, input)?];
    let reply = VportStateOut::default().with(VportStateOut::ADMIN_STATE, vport.admin_state);
    Ok(Output::of(
        &reply.with(VportStateOut::STATE, vport.is_up.into()),
    ))
}

pub fn modify_state(core: &mut Core, input: &Input) -> Outcome {
    const SWITCH_SIDE: u16 = 1;
    let (function, state) = (
        named(core, input)?,
        input
            .record::<VportStateIn>()?
            .get(VportStateIn::ADMIN_STATE),
    );
    if input.op_mod() != SWITCH_SIDE || function == Function::PF || Code::of(state).name().is_none()
    {
        return Err(Status::BadParam);
    }
    core.adapter.eswitch.vports[function].admin_state = state;
    eswitch::report_links(core);
    DONE
}

pub fn query_context(core: &Core, input: &Input) -> Outcome {
    const LIST: usize = QueryNicVportOut::NIC_VPORT_CONTEXT + C::CURRENT_UC_MAC_ADDRESS;
    let (function, identity) = (named(core, input)?, &core.board.identity);
    let vport = &core.adapter.eswitch.vports[function];
    let (mac, node_guid, port_guid) = match function {
        Function::PF => (
            Mac::of_guid(identity.port_guid(PORT)),
            identity.guid,
            identity.port_guid(PORT),
        ),
        _ => (vport.mac, vport.node_guid, vport.node_guid),
    };
    let (nic, kind) = (
        &vport.nic,
        input
            .record::<QueryNicVportIn>()?
            .get(QueryNicVportIn::ALLOWED_LIST_TYPE),
    );
    let list = nic.lists.get(usize::from(kind.0)).ok_or(Status::BadParam)?;
    let fitting = list.iter().take(input.room().saturating_sub(LIST) / 8);
    let list = Vec::from_iter(fitting.map(|entry| entry.to_be_bytes()));
    let context = C::default()
        .with(C::DISABLE_UC_LOCAL_LB, !nic.loops_back[0])
        .with(C::DISABLE_MC_LOCAL_LB, !nic.loops_back[1])
        .with(C::ROCE_EN, nic.has_roce)
        .with(C::MTU, nic.mtu)
        .with(C::SYSTEM_IMAGE_GUID, identity.system_guid)
        .with(C::PORT_GUID, port_guid)
        .with(C::NODE_GUID, node_guid)
        .with(
            C::QKEY_VIOLATION_COUNTER,
            core.ports.node[PORT].info.get(PortInfo::Q_KEY_VIOLATIONS),
        )
        .with(C::PROMISC_UC, nic.promiscuous[0])
        .with(C::PROMISC_MC, nic.promiscuous[1])
        .with(C::PROMISC_ALL, nic.promiscuous[2])
        .with(C::ALLOWED_LIST_TYPE, kind)
        .with(C::ALLOWED_LIST_SIZE, u16::try_from(list.len()).unwrap_or(0))
        .with(C::PERMANENT_ADDRESS, mac.into());
    Ok(Output::default()
        .with(QueryNicVportOut::NIC_VPORT_CONTEXT, &context)
        .with(LIST, &list[..]))
}

/// Takes only the fields that the command selects.
pub fn modify_context(core: &mut Core, input: &Input) -> Outcome {
    use NicVportSelect as S;
    let (function, command) = (named(core, input)?, input.record::<ModifyNicVportIn>()?);
    let (chosen, given): (S, C) = (
        command.part(ModifyNicVportIn::FIELD_SELECT),
        command.part(ModifyNicVportIn::NIC_VPORT_CONTEXT),
    );
    let is_managers =
        [S::PERMANENT_ADDRESS, S::NODE_GUID, S::CHANGE_EVENT].map(|field| chosen.get(field));
    if is_managers.contains(&true) && input.function() != Function::PF
        || is_managers[..2].contains(&true) && function == Function::PF
        || chosen.get(S::ROCE_EN) && given.get(C::ROCE_EN) && !core.adapter.capabilities.caps.roce
    {
        return Err(Status::BadParam);
    }
    let vport = &mut core.adapter.eswitch.vports[function];
    let nic = merged(vport.nic.clone(), &chosen, &given, input)?;
    let changes = Changes::between(&vport.nic, &nic);
    vport.nic = nic;
    if chosen.get(S::PERMANENT_ADDRESS) {
        vport.mac = given.get(C::PERMANENT_ADDRESS).into();
    }
    if chosen.get(S::NODE_GUID) {
        vport.node_guid = given.get(C::NODE_GUID);
    }
    if chosen.get(S::CHANGE_EVENT) {
        let wants = |field| given.get(C::ARM_CHANGE_EVENT) && given.get(field);
        vport.watch.arm(Changes {
            unicast: wants(C::EVENT_ON_UC_ADDRESS_CHANGE),
            multicast: wants(C::EVENT_ON_MC_ADDRESS_CHANGE),
            promiscuous: wants(C::EVENT_ON_PROMISC_CHANGE),
        });
    }
    eswitch::note_changes(core, function, changes);
    DONE
}

fn merged(
    mut nic: NicVport,
    chosen: &NicVportSelect,
    given: &C,
    input: &Input,
) -> Result<NicVport, Status> {
    use NicVportSelect as S;
    if chosen.get(S::MTU) {
        nic.mtu = Some(given.get(C::MTU))
            .filter(|&mtu| mtu <= LONGEST_FRAME)
            .ok_or(Status::BadParam)?;
    }
    if chosen.get(S::ROCE_EN) {
        nic.has_roce = given.get(C::ROCE_EN);
    }
    if chosen.get(S::DISABLE_UC_LOCAL_LB) {
        nic.loops_back[0] = !given.get(C::DISABLE_UC_LOCAL_LB);
    }
    if chosen.get(S::DISABLE_MC_LOCAL_LB) {
        nic.loops_back[1] = !given.get(C::DISABLE_MC_LOCAL_LB);
    }
    if chosen.get(S::PROMISC) {
        nic.promiscuous =
            [C::PROMISC_UC, C::PROMISC_MC, C::PROMISC_ALL].map(|field| given.get(field));
    }
    if chosen.get(S::ADDRESSES_LIST) {
        let (kind, len) = (
            usize::from(given.get(C::ALLOWED_LIST_TYPE).0),
            given.get(C::ALLOWED_LIST_SIZE).into(),
        );
        if LOG_LIST_SIZES
            .get(kind)
            .is_none_or(|log_size| len > 1 << log_size)
        {
            return Err(Status::BadParam);
        }
        nic.lists[kind] = input
            .list(
                ModifyNicVportIn::NIC_VPORT_CONTEXT + C::CURRENT_UC_MAC_ADDRESS,
                len,
            )?
            .collect();
    }
    Ok(nic)
}

pub fn query_switch_side(core: &Core, input: &Input) -> Outcome {
    let vport = &core.adapter.eswitch.vports[named(core, input)?];
    Ok(Output::default().with(EswVportBox::ESW_VPORT_CONTEXT, &vport.switch_side))
}

pub fn modify_switch_side(core: &mut Core, input: &Input) -> Outcome {
    use {EswVportContext as E, EswVportSelect as S};
    let (function, chosen): (_, S) = (
        named(core, input)?,
        input.nested(ModifyEswVportIn::FIELD_SELECT)?,
    );
    let given: E = input.nested(EswVportBox::ESW_VPORT_CONTEXT)?;
    let context = &mut core.adapter.eswitch.vports[function].switch_side;
    if chosen.get(S::VPORT_CVLAN_INSERT) {
        if given.get(E::VPORT_CVLAN_INSERT) > 1 {
            return Err(Status::BadParam);
        }
        context.take(&given, E::VPORT_CVLAN_INSERT);
        context.take(&given, E::CVLAN_PCP);
        context.take(&given, E::CVLAN_ID);
    }
    if chosen.get(S::VPORT_CVLAN_STRIP) {
        context.take(&given, E::VPORT_CVLAN_STRIP);
    }
    if chosen.get(S::FDB_TO_VPORT_REG_C_ID) {
        context.take(&given, E::FDB_TO_VPORT_REG_C_ID);
    }
    DONE
}

/// SET_ROCE_ADDRESS and QUERY_ROCE_ADDRESS, which have the entry in one place.
pub fn access_roce_address(core: &mut Core, input: &Input) -> Outcome {
    let mut command = RoceAddressIn::default();
    command.put(0, &input.record::<[u8; RoceAddressIn::ROCE_ADDRESS]>()?);
    let (index, adapter) = (
        command.get(RoceAddressIn::ROCE_ADDRESS_INDEX),
        &mut core.adapter,
    );
    let index = u8::try_from(index)
        .ok()
        .filter(|_| index < adapter.capabilities.limits.roce_address_table_size);
    let (index, gids) = (
        index.ok_or(Status::BadParam)?,
        &mut adapter.eswitch.vports[input.function()].nic.gids,
    );
    if input.opcode() == Opcode::QueryRoceAddress {
        return Ok(Output::default().with(
            RoceAddressIn::ROCE_ADDRESS,
            &gids.get(index).copied().unwrap_or_default(),
        ));
    }
    let entry: RoceAddress = input.nested(RoceAddressIn::ROCE_ADDRESS)?;
    if ![0, 2].contains(&entry.get(RoceAddress::ROCE_VERSION)) {
        return Err(Status::BadParam);
    }
    gids.set(index, entry);
    DONE
}

pub fn change_l2_table(core: &mut Core, input: &Input) -> Outcome {
    let (index, table) = (
        input.record::<L2EntryIn>()?.get(L2EntryIn::TABLE_INDEX),
        &mut core.adapter.eswitch.port.l2_table,
    );
    match input.opcode() {
        _ if index >> LOG_L2_TABLE != 0 => return Err(Status::BadParam),
        Opcode::SetL2TableEntry => _ = table.insert(index),
        _ if !table.remove(&index) => return Err(Status::BadResource),
        _ => {}
    }
    DONE
}
