//! The firmware's life: from ENABLE_HCA, by way of pages and capabilities, to INIT_HCA, and back.

use super::mailbox::Output;
use super::pages::{self, FirmwarePages};
use super::{DONE, Input, Outcome, checker};
use crate::layout::Layout;
use crate::mlx5::ifc::{
    AdapterParameters, AtomicCaps, FunctionIn, HcaCap, HcaCapBox, Issi, KERNEL_UID, Opcode,
    QueryAdapterOut, QueryIssiOut, Status, TeardownHcaIn, cap_type,
};
use crate::mlx5::memic::DeviceMemory;
use crate::mlx5::nic::Steering;
use crate::mlx5::objects::Numbers;
use crate::mlx5::{Capabilities, Card, Core, Mlx5, PORT, vhca};
use crate::pci::Function;
use crate::rdma::{EventQueues, Link, QpTable, Table, ports};

/// The revision of the command set in which a plain SRQ is an RMP. The card has no other.
const ISSI: u16 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Disabled,
    Enabled,
    Open,
    /// The driver has stopped the interface. Only a new command queue starts it again.
    ShutOff,
}

pub struct Life {
    phase: Phase,
    issi: u16,
    pub(super) pages: FirmwarePages,
    /// The one capability that the driver may change.
    log_max_qp: u8,
}

impl Life {
    pub fn new(capabilities: &Capabilities) -> Self {
        Self {
            phase: Phase::Disabled,
            issi: 0,
            pages: FirmwarePages::default(),
            log_max_qp: capabilities.limits.log_max_qp,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn is_shut_off(&self) -> bool {
        self.phase == Phase::ShutOff
    }

    pub fn shut_off(&mut self) {
        self.phase = Phase::ShutOff;
    }

    pub(super) fn admit(&self, opcode: Opcode) -> Result<(), Status> {
        use {Opcode as O, Phase as P};
        let phases: &[Phase] = match opcode {
            // These two look again, since they may be about a VF.
            O::EnableHca => &[P::Disabled, P::Open],
            O::DisableHca => &[P::Enabled, P::Open],
            O::SetIssi | O::SetHcaCap | O::InitHca => &[P::Enabled],
            O::QueryIssi
            | O::QueryPages
            | O::ManagePages
            | O::QueryHcaCap
            | O::QueryAdapter
            | O::AccessReg
            | O::Nop => &[P::Enabled, P::Open],
            _ => &[P::Open],
        };
        (phases.contains(&self.phase).then_some(())).ok_or(Status::BadSysState)
    }
}

/// The function that a command is about. 0 is the sender, and only the PF's driver may name another.
fn named(core: &Core, input: &Input) -> Result<Function, Status> {
    match (
        input.record::<FunctionIn>()?.get(FunctionIn::FUNCTION_ID),
        input.function(),
    ) {
        (0, own) => Ok(own),
        (number, Function::PF) if input.uid() == KERNEL_UID => {
            core.adapter.vhcas.find(number).ok_or(Status::BadParam)
        }
        _ => Err(Status::BadParam),
    }
}

pub(super) fn require_own_function(input: &Input) -> Result<(), Status> {
    match input.record::<FunctionIn>()?.get(FunctionIn::FUNCTION_ID) {
        0 => Ok(()),
        _ => Err(Status::BadParam),
    }
}

/// The PF enables each VF, and then the VF enables itself.
pub fn enable(core: &mut Core, input: &Input) -> Outcome {
    let (function, own) = (named(core, input)?, input.function());
    let vport = &mut core.adapter.eswitch.vports[function];
    let life = &mut core.adapter.vhcas[own].life;
    match life.phase {
        Phase::Open if function != own => (vport.is_enabled, vport.was_enabled) = (true, false),
        Phase::Disabled if function == own && vport.is_enabled => life.phase = Phase::Enabled,
        _ => return Err(Status::BadSysState),
    }
    DONE
}

pub fn disable(card: &mut Card, input: &Input) -> Outcome {
    let (function, own) = (named(&card.core, input)?, input.function());
    let core = &mut card.core;
    match core.adapter.vhcas[own].life.phase {
        Phase::Open if function != own => {
            core.adapter.eswitch.vports[function].is_enabled = false;
            card.stop_vf(function, true);
        }
        Phase::Enabled if function == own => {
            checker::check_pages_returned(core, own);
            core.adapter.vhcas[own].life = Life::new(&core.adapter.capabilities);
        }
        _ => return Err(Status::BadSysState),
    }
    DONE
}

pub fn query_issi(core: &Core, input: &Input) -> Outcome {
    let reply = QueryIssiOut::default()
        .with(
            QueryIssiOut::CURRENT_ISSI,
            core.adapter.vhcas[input.function()].life.issi,
        )
        .with(QueryIssiOut::SUPPORTED_ISSI_DW0, 1 << ISSI);
    Ok(Output::of(&reply))
}

pub fn set_issi(core: &mut Core, input: &Input) -> Outcome {
    if input.record::<Issi>()?.get(Issi::CURRENT_ISSI) != ISSI {
        return Err(Status::BadParam);
    }
    core.adapter.vhcas[input.function()].life.issi = ISSI;
    DONE
}

/// Bit 0 of the op modifier asks for the current values, and not the greatest.
pub fn query_capabilities(core: &Core, input: &Input) -> Outcome {
    let (function, adapter) = (named(core, input)?, &core.adapter);
    let (capabilities, kind) = (&adapter.capabilities, adapter.kind_of(function));
    let at_capability = |reply: &[u8]| Ok(Output::default().with(HcaCapBox::CAPABILITY, reply));
    let (caps, is_ethernet) = (&capabilities.caps, kind.link == Link::Eth);
    match input.op_mod() >> 1 {
        cap_type::GENERAL => {
            let mut general = capabilities.general(kind, core.board.datasheet.firmware.clock_mhz);
            if input.op_mod() & 1 != 0 {
                general.set(HcaCap::LOG_MAX_QP, adapter.vhcas[function].life.log_max_qp);
            }
            at_capability(&general.0)
        }
        cap_type::ATOMIC if caps.atomic => at_capability(&Capabilities::atomic().0),
        cap_type::ODP if caps.pg => at_capability(&Capabilities::paging().0),
        cap_type::DEVICE_MEMORY if capabilities.offers(Opcode::AllocMemic, kind) => {
            at_capability(&DeviceMemory::capabilities().0)
        }
        cap_type::ETHERNET if is_ethernet => at_capability(&capabilities.offloads().0),
        cap_type::ROCE if is_ethernet && caps.roce => at_capability(&capabilities.roce().0),
        cap_type::FLOW_TABLE if is_ethernet => at_capability(&capabilities.nic_tables(kind).0),
        // Every real card has flow tables, so programs ask with no look at `nic_flow_table`.
        cap_type::FLOW_TABLE => DONE,
        cap_type::ESWITCH_FLOW_TABLE if capabilities.manages_eswitch(kind) => {
            at_capability(&capabilities.eswitch_tables(kind).0)
        }
        cap_type::ESWITCH if capabilities.manages_eswitch(kind) => {
            at_capability(&Capabilities::eswitch().0)
        }
        _ => Err(Status::BadParam),
    }
}

/// The fields that cannot be changed are ignored, since the driver sends some of them as zeros.
pub fn set_capabilities(core: &mut Core, input: &Input) -> Outcome {
    let Mlx5 {
        capabilities,
        vhcas,
        ..
    } = &mut core.adapter;
    match input.op_mod() >> 1 {
        cap_type::GENERAL => {
            let wanted: HcaCap = input.nested(HcaCapBox::CAPABILITY)?;
            let log_max_qp = wanted.get(HcaCap::LOG_MAX_QP);
            if log_max_qp > capabilities.limits.log_max_qp
                || wanted.get(HcaCap::PKEY_TABLE_SIZE) != 0
            {
                return Err(Status::BadParam);
            }
            vhcas[input.function()].life.log_max_qp = log_max_qp;
            DONE
        }
        // All that it has is on from the start.
        cap_type::ODP if capabilities.caps.pg => DONE,
        cap_type::ATOMIC if capabilities.caps.atomic => {
            let wanted: AtomicCaps = input.nested(HcaCapBox::CAPABILITY)?;
            match wanted.get(AtomicCaps::ATOMIC_REQ_8B_ENDIANNESS_MODE) {
                1 => DONE,
                _ => Err(Status::BadParam),
            }
        }
        _ => Err(Status::BadParam),
    }
}

pub fn query_adapter(core: &Core) -> Outcome {
    let datasheet = &core.board.datasheet;
    let mut reply = AdapterParameters::default()
        .with(
            AdapterParameters::IEEE_VENDOR_ID,
            datasheet.firmware.vendor_oui,
        )
        .with(AdapterParameters::VSD_VENDOR_ID, datasheet.pci.vendor_id);
    reply.put(
        AdapterParameters::VSD_CONTD_PSID,
        datasheet.firmware.board_id.as_bytes(),
    );
    Ok(Output::default().with(QueryAdapterOut::QUERY_ADAPTER_STRUCT, &reply))
}

/// INIT_HCA. The PF's makes the tables that all functions share.
pub fn open(card: &mut Card, input: &Input) -> Outcome {
    let (core, function) = (&mut card.core, input.function());
    if function == Function::PF && pages::missing_for_start(core) > 0 {
        return Err(Status::NoResources);
    }
    let (vfs, limits) = (core.adapter.vhcas.vfs(), &core.adapter.capabilities.limits);
    let life = &mut core.adapter.vhcas[function].life;
    life.phase = Phase::Open;
    if function == Function::PF {
        core.adapter.numbers.qps = Numbers::of_qps(life.log_max_qp);
        card.qps = QpTable::new(life.log_max_qp);
        card.steering = Steering::new(vfs);
        core.cqs = Table::new(limits.log_max_cq);
        core.srqs = Table::new(limits.log_max_srq);
        core.eqs = EventQueues::new(limits.log_max_eq, vfs);
        // An Ethernet link is up until PAOS says otherwise.
        if core.adapter.link == Link::Eth {
            ports::open(core, PORT, true);
        }
    }
    DONE
}

pub fn tear_down(card: &mut Card, input: &Input) -> Outcome {
    const GRACEFUL: u16 = 0;
    const PREPARE_FAST: u16 = 2;
    let function = input.function();
    match input.record::<TeardownHcaIn>()?.get(TeardownHcaIn::PROFILE) {
        GRACEFUL => checker::check_all_freed(card, function),
        // The driver goes on to stop the interface, and frees nothing.
        PREPARE_FAST if card.core.adapter.capabilities.caps.fast_teardown => return DONE,
        _ => return Err(Status::BadParam),
    }
    let old = &mut card.core.adapter.vhcas[function];
    let life = Life {
        phase: Phase::Enabled,
        pages: std::mem::take(&mut old.life.pages).with_no_requests(),
        ..old.life
    };
    let queue = old.queue.with_none_open();
    vhca::restart(card, function, |fresh| {
        (fresh.life, fresh.queue) = (life, queue)
    });
    DONE
}
