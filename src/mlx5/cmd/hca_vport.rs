//! Commands for a vport's InfiniBand side. A VF learns of its port through these, and not by MADs.

use super::mailbox::Output;
use super::vport::named;
use super::{DONE, Input, Outcome};
use crate::ib::Lid;
use crate::ib::attributes::{PortInfo, PortState};
use crate::layout::Layout;
use crate::mlx5::ifc::{
    AdminState, HcaVportBox, HcaVportContext, PortChange, Status, VportGidIn, VportGidOut,
    VportPkeyIn, VportPkeyOut,
};
use crate::mlx5::{Core, PORT, eswitch, events};
use crate::pci::Function;
use {HcaVportContext as C, PortInfo as P};

/// In place of an index: the whole table.
const ALL: u16 = 0xffff;
/// `IsSM`, and `IsCapabilityMask2Supported`, whose mask only PortInfo has.
const NOT_FOR_VFS: u32 = 1 << 1 | 1 << 15;

/// Before Linux 6.12.121, mlx5_ib does not load without this.
pub fn query_context(core: &Core, input: &Input) -> Outcome {
    let function = named(core, input)?;
    let (identity, info) = (&core.board.identity, &core.ports.node[PORT].info);
    let mut context = C::default()
        .with(C::HAS_SMI, true)
        .with(C::PORT_PHYSICAL_STATE, info.get(P::PHYSICAL_STATE))
        .with(C::PORT_STATE, info.get(P::PORT_STATE))
        .with(C::VPORT_STATE, info.get(P::PORT_STATE))
        .with(C::SYSTEM_IMAGE_GUID, identity.system_guid)
        .with(C::PORT_GUID, identity.port_guid(PORT))
        .with(C::NODE_GUID, identity.guid)
        .with(C::CAP_MASK1, info.get(P::CAPABILITY_MASK))
        .with(C::LID, info.get(P::LID))
        .with(C::LMC, info.get(P::LMC))
        .with(C::SUBNET_TIMEOUT, info.get(P::SUBNET_TIMEOUT))
        .with(C::SM_LID, info.get(P::MASTER_SM_LID))
        .with(C::SM_SL, info.get(P::MASTER_SM_SL))
        .with(C::QKEY_VIOLATION_COUNTER, info.get(P::Q_KEY_VIOLATIONS))
        .with(C::PKEY_VIOLATION_COUNTER, info.get(P::P_KEY_VIOLATIONS));
    if function != Function::PF {
        let vport = &core.adapter.eswitch.vports[function];
        let inherited = core.board.datasheet.firmware.port_capability_mask;
        context = context
            .with(C::HAS_SMI, false)
            .with(C::GRH_REQUIRED, true)
            .with(C::VPORT_STATE_POLICY, vport.admin_state)
            .with(C::PORT_GUID, vport.port_guid)
            .with(C::NODE_GUID, vport.node_guid)
            .with(
                C::CAP_MASK1,
                (inherited ^ vport.nic.capability_flips) & !NOT_FOR_VFS,
            )
            .with(C::CAP_MASK1_FIELD_SELECT, !NOT_FOR_VFS);
        if !vport.is_up {
            context = context
                .with(C::VPORT_STATE, PortState::Down)
                .with(C::LID, Lid::PERMISSIVE);
        }
    }
    Ok(Output::default().with(HcaVportBox::HCA_VPORT_CONTEXT, &context))
}

/// The PF gives a VF its GUIDs and its state. A VF changes only its capability mask.
pub fn modify_context(core: &mut Core, input: &Input) -> Outcome {
    const PORT_GUID: u32 = 1 << 0;
    const NODE_GUID: u32 = 1 << 1;
    const POLICY: u32 = 1 << 2;
    let (function, given): (_, C) = (
        named(core, input)?,
        input.nested(HcaVportBox::HCA_VPORT_CONTEXT)?,
    );
    let (chosen, policy) = (given.get(C::FIELD_SELECT), given.get(C::VPORT_STATE_POLICY));
    if function == Function::PF
        || chosen != 0 && input.function() != Function::PF
        || chosen & POLICY != 0 && policy.0 > AdminState::Follow.0
    {
        return Err(Status::BadParam);
    }
    let vport = &mut core.adapter.eswitch.vports[function];
    let (old_guid, bits) = (vport.port_guid, given.get(C::CAP_MASK1_FIELD_SELECT));
    let flips = given.get(C::CAP_MASK1) ^ core.board.datasheet.firmware.port_capability_mask;
    vport.nic.capability_flips = vport.nic.capability_flips & !bits | flips & bits;
    if chosen & PORT_GUID != 0 {
        vport.port_guid = given.get(C::PORT_GUID);
    }
    if chosen & NODE_GUID != 0 {
        vport.node_guid = given.get(C::NODE_GUID);
    }
    if chosen & POLICY != 0 {
        vport.admin_state = policy;
    }
    if vport.port_guid != old_guid {
        events::report_port(core, function, PortChange::Guid);
    }
    eswitch::report_links(core);
    DONE
}

/// The entries that an index asks for.
fn part_of<T>(table: &[T], index: u16) -> Result<&[T], Status> {
    match index {
        ALL => Ok(table),
        _ => table
            .get(usize::from(index))
            .map(std::slice::from_ref)
            .ok_or(Status::BadParam),
    }
}

/// A VF has one GID.
pub fn query_gids(core: &mut Core, input: &Input) -> Outcome {
    let (function, port) = (named(core, input)?, &core.ports.node[PORT]);
    let mut guids = port.guids.clone();
    if function != Function::PF {
        guids.fill(0);
        guids[0] = core.adapter.eswitch.vports[function].port_guid;
    }
    let prefix = port.info.get(P::GID_PREFIX);
    let asked = part_of(
        &guids,
        input.record::<VportGidIn>()?.get(VportGidIn::GID_INDEX),
    )?;
    let gids = asked
        .iter()
        .map(|&guid| [prefix * u64::from(guid != 0), guid].map(u64::to_be_bytes));
    let head = VportGidOut::default().with(
        VportGidOut::GIDS_NUM,
        u16::try_from(asked.len()).unwrap_or(0),
    );
    if function == input.function() {
        events::on_guids_read(core, function);
    }
    Ok(Output::of(&head).with(VportGidOut::GID, &Vec::from_iter(gids)[..]))
}

/// Every function has the port's table. On Ethernet that has only the default partition.
pub fn query_pkeys(core: &Core, input: &Input) -> Outcome {
    named(core, input)?;
    let index = input.record::<VportPkeyIn>()?.get(VportPkeyIn::PKEY_INDEX);
    let asked = part_of(&core.ports.node[PORT].pkeys, index)?;
    let words = Vec::from_iter(asked.iter().map(|pkey| u32::from(pkey.0).to_be_bytes()));
    Ok(Output::default().with(VportPkeyOut::PKEY, &words[..]))
}
