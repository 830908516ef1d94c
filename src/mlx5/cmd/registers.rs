//! ACCESS_REG: the registers of the node and of its port.

use super::mailbox::Output;
use super::{DONE, Input, Outcome, image};
use crate::ib::attributes::PortInfo;
use crate::layout::Layout;
use crate::mlx5::eswitch::{LONGEST_FRAME, PortCounters};
use crate::mlx5::ifc::{
    AccessRegisterIn, MciaReg, PaosReg, PcapReg, PfccReg, PmlpReg, PmtuReg, PortReg, PpcntReg,
    PtysReg, PvlcReg, Status, register,
};
use crate::mlx5::{Core, PORT};
use crate::pci::Function;
use crate::rdma::{Link, Plug, ports};

const DATA: usize = AccessRegisterIn::REGISTER_DATA;
/// `dtor_reg`, in milliseconds. A driver that is told how long to wait for a command reads this too.
/// With these it waits as it would unasked. Source: `tout_def_sw_val`.
const DEFAULT_TIMEOUTS: [u32; 15] = [
    0, 2000, 0, 0, 0, 2000, 60_000, 58_000, 2000, 2000, 3000, 5000, 5000, 120_000, 300_000,
];
/// The bit of `MLX5E_100GBASE_CR4`, which is the port's one link mode.
const LINK_MODE: u32 = 1 << 20;

fn reply(register: &impl Layout) -> Outcome {
    Ok(Output::default().with(DATA, register))
}

/// The op modifier is 0 to write. The output has the register either way.
pub fn access(core: &mut Core, input: &Input) -> Outcome {
    let is_write = input.op_mod() == 0;
    let id = input
        .record::<AccessRegisterIn>()?
        .get(AccessRegisterIn::REGISTER_ID);
    match id {
        // Guests are little-endian, which is 0.
        register::HOST_ENDIANNESS if !is_write || input.nested::<u8>(DATA)? == 0 => DONE,
        register::NODE_DESC => describe(core, input, is_write),
        register::DTOR if !is_write => {
            Ok(Output::default().with(DATA, &DEFAULT_TIMEOUTS.map(u32::to_be_bytes)))
        }
        register::MCAM if !is_write => image::registers(input),
        register::MCQS if !is_write => image::status(input),
        register::MCQI if !is_write => image::information(core, input),
        register::MCIA if !is_write && core.adapter.link == Link::Eth => read_module(input),
        _ if input.nested::<PortReg>(DATA)?.get(PortReg::LOCAL_PORT) != PORT => {
            Err(Status::BadParam)
        }
        // A VF's driver writes these too, and fails if it may not.
        _ => access_port(
            core,
            input,
            id,
            is_write && input.function() == Function::PF,
        ),
    }
}

fn describe(core: &mut Core, input: &Input, is_write: bool) -> Outcome {
    let (node, own) = (
        &mut core.ports.node,
        &mut core.adapter.vhcas[input.function()].description,
    );
    match input.function() {
        _ if !is_write => {}
        Function::PF => node.describe(input.nested(DATA)?),
        _ => *own = Some(input.nested(DATA)?),
    }
    Ok(Output::default().with(DATA, own.as_ref().unwrap_or(node.description())))
}

fn access_port(core: &mut Core, input: &Input, id: u16, is_write: bool) -> Outcome {
    let port = &mut core.ports.node[PORT];
    match (id, core.adapter.link) {
        (register::PCAP, _) => {
            let mut value: PcapReg = input.nested(DATA)?;
            if is_write {
                port.set_capability_mask(u32::from_be_bytes(
                    value.part(PcapReg::PORT_CAPABILITY_MASK),
                ));
            }
            let mask = port.info.get(PortInfo::CAPABILITY_MASK);
            value.put(PcapReg::PORT_CAPABILITY_MASK, &mask.to_be_bytes());
            reply(&value)
        }
        (_, Link::Eth) => access_ethernet(core, input, id, is_write),
        // An InfiniBand VF asks with these for what the PF finds in PortInfo.
        _ if is_write => Err(Status::BadParam),
        (register::PMTU, _) => {
            let bytes = |code: u8| 128 << code.min(5);
            let value = (input.nested::<PmtuReg>(DATA)?)
                .with(PmtuReg::MAX_MTU, bytes(port.info.get(PortInfo::MTU_CAP)))
                .with(PmtuReg::OPER_MTU, bytes(port.mtu().code()));
            reply(&value)
        }
        (register::PTYS, _) => {
            // Each width has a bit, from 1X up, and so has each speed.
            let (lanes, speed) = port
                .rate()
                .map_or((4, 0), |rate| (rate.lanes, rate.speed as u8));
            let value = (input.nested::<PtysReg>(DATA)?)
                .with(
                    PtysReg::IB_LINK_WIDTH_OPER,
                    u16::from(lanes).next_power_of_two(),
                )
                .with(PtysReg::IB_PROTO_OPER, 1 << speed);
            reply(&value)
        }
        (register::PVLC, _) => {
            // It counts the lanes, of which PortInfo has a code.
            let lanes = |field| [0, 1, 2, 4, 8, 15][usize::from(port.info.get::<u8>(field).min(5))];
            let value = (input.nested::<PvlcReg>(DATA)?)
                .with(PvlcReg::VL_HW_CAP, lanes(PortInfo::VL_CAP))
                .with(PvlcReg::VL_OPERATIONAL, lanes(PortInfo::OPERATIONAL_VLS));
            reply(&value)
        }
        (register::PPCNT, _) => read_counters(&PortCounters::default(), input),
        _ => Err(Status::BadParam),
    }
}

fn access_ethernet(core: &mut Core, input: &Input, id: u16, is_write: bool) -> Outcome {
    let port = &mut core.adapter.eswitch.port;
    match id {
        register::PMTU => {
            let value: PmtuReg = input.nested(DATA)?;
            match value.get(PmtuReg::ADMIN_MTU) {
                _ if !is_write => {}
                mtu @ 64..=LONGEST_FRAME => port.mtu = mtu,
                _ => return Err(Status::BadParam),
            }
            let value = value
                .with(PmtuReg::MAX_MTU, LONGEST_FRAME)
                .with(PmtuReg::ADMIN_MTU, port.mtu);
            reply(&value.with(PmtuReg::OPER_MTU, port.mtu))
        }
        register::PTYS => {
            let value: PtysReg = input.nested(DATA)?;
            if is_write && value.get(PtysReg::ETH_PROTO_ADMIN) & LINK_MODE == 0 {
                return Err(Status::BadParam);
            }
            let active = LINK_MODE * u32::from(core.ports.has_carrier(PORT));
            let value = value
                .with(PtysReg::ETH_PROTO_CAPABILITY, LINK_MODE)
                .with(PtysReg::ETH_PROTO_ADMIN, LINK_MODE);
            reply(
                &value
                    .with(PtysReg::ETH_PROTO_OPER, active)
                    .with(PtysReg::ETH_PROTO_LP_ADVERTISE, active),
            )
        }
        register::PAOS => {
            let value: PaosReg = input.nested(DATA)?;
            if is_write && value.get(PaosReg::ASE) {
                port.is_admin_up = value.get(PaosReg::ADMIN_STATUS) == 1;
                let is_open = port.is_admin_up;
                ports::open(core, PORT, is_open);
            }
            let status = |is_up: bool| 2 - u8::from(is_up);
            let value = value.with(
                PaosReg::ADMIN_STATUS,
                status(core.adapter.eswitch.port.is_admin_up),
            );
            reply(&value.with(PaosReg::OPER_STATUS, status(core.ports.has_carrier(PORT))))
        }
        register::PFCC => {
            let value: PfccReg = input.nested(DATA)?;
            if is_write {
                port.pause = [PfccReg::PPTX, PfccReg::PPRX].map(|field| value.get(field));
            }
            reply(
                &value
                    .with(PfccReg::PPTX, port.pause[0])
                    .with(PfccReg::PPRX, port.pause[1]),
            )
        }
        register::PPCNT => {
            let output = read_counters(&port.counters, input)?;
            if input.function() == Function::PF
                && input.nested::<PpcntReg>(DATA)?.get(PpcntReg::CLR)
            {
                port.counters = PortCounters::default();
            }
            Ok(output)
        }
        // Every lane leads to module 0.
        register::PMLP if !is_write => {
            reply(&input.nested::<PmlpReg>(DATA)?.with(PmlpReg::WIDTH, 4))
        }
        _ => Err(Status::BadParam),
    }
}

fn read_counters(counters: &PortCounters, input: &Input) -> Outcome {
    let mut value: PpcntReg = input.nested(DATA)?;
    let group = counters.group(value.get(PpcntReg::GRP), value.get(PpcntReg::PRIO_TC));
    value.0[PpcntReg::COUNTER_SET..].fill(0);
    for (place, count) in group.ok_or(Status::BadParam)? {
        value.put(PpcntReg::COUNTER_SET + place, &count.to_be_bytes());
    }
    reply(&value)
}

/// MCIA: up to 48 bytes of the plug's memory.
fn read_module(input: &Input) -> Outcome {
    const I2C_ERROR: u8 = 9;
    let (mut value, eeprom): (MciaReg, _) = (input.nested(DATA)?, Plug::Qsfp28.eeprom());
    let [start, len] =
        [MciaReg::DEVICE_ADDRESS, MciaReg::SIZE].map(|field| usize::from(value.get(field)));
    // A passive cable's memory is flat, and ignores the page. `ethtool`'s ioctl reads four all the same.
    let is_there = value.get(MciaReg::I2C_DEVICE_ADDRESS) == Plug::I2C_ADDRESS;
    match value.0[MciaReg::DWORDS..]
        .get_mut(..len)
        .zip(eeprom.get(start..start + len))
    {
        Some((to, from)) if is_there => to.copy_from_slice(from),
        _ => value.set(MciaReg::STATUS, I2C_ERROR),
    }
    reply(&value)
}
