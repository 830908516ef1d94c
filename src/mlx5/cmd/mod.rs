//! Commands: from the doorbell, past the hooks and through a handler, to the completion event.

mod checker;
mod counters;
mod dct;
mod flow;
mod hca_vport;
mod image;
mod life;
mod mailbox;
mod memory;
mod mkey;
mod nic;
mod pages;
mod port;
mod qp;
mod queue;
mod queues;
mod registers;
mod role;
mod srq;
mod users;
mod vport;
mod work_queues;

pub use checker::census;
pub use image::packed_version;
pub use life::Life;
pub use mailbox::Input;
pub use pages::{inject_request, inject_return};
pub use queue::CommandQueue;
pub use role::{Role, role};
pub use srq::SrqContext;

use super::events::eq_id;
use super::ifc::{
    CommandEntry, Delivery, Eqe, EventType, InputHead, Opcode, OutputHead, QpNumber, Status,
};
use super::vocabulary::{self, CommandHead};
use super::{Card, Core};
use crate::hook::{Kind, Verdict};
use crate::layout::{Code, Layout};
use crate::pci::Function;
use crate::rdma::{Held, TableError, Task, Violation, eq, inject};
use mailbox::{Output, Undelivered};

type Outcome = Result<Output, Status>;

/// The output of a command that only succeeds or fails.
const DONE: Outcome = Ok(Output(Vec::new()));

impl From<TableError> for Status {
    fn from(_: TableError) -> Self {
        Self::BadResource
    }
}

/// A command that the card has taken from its slot.
#[derive(Clone)]
pub struct Command {
    pub function: Function,
    slot: u8,
    address: u64,
    entry: CommandEntry,
    /// Of the object that it names.
    number: u32,
    /// The EQ that took command events when it came. The driver polls for the commands that create
    /// and destroy that EQ, and an event for either would complete whatever next used the slot.
    eqn: Option<u8>,
}

impl Command {
    fn opcode(&self) -> Opcode {
        (self.entry.part::<InputHead>(CommandEntry::IN)).get(InputHead::OPCODE)
    }

    pub fn name(&self) -> (Code, u32) {
        (Code::of(self.opcode()), self.number)
    }

    fn head(&self) -> CommandHead {
        let mut head = CommandHead::default()
            .with(CommandHead::FUNCTION, self.function.0)
            .with(CommandHead::SLOT, self.slot)
            .with(CommandHead::TOKEN, self.entry.get(CommandEntry::TOKEN));
        head.put(0, &self.entry.part::<InputHead>(CommandEntry::IN));
        head.with(CommandHead::NUMBER, self.number)
    }
}

/// The doorbell, with a bit for each slot that has a new command.
pub fn ring(card: &mut Card, function: Function, slots: u32) {
    for slot in (0..queue::SLOTS).filter(|slot| slots >> slot & 1 != 0) {
        match take(&mut card.core, function, slot) {
            Ok(Some(command)) => within(card, command, start),
            Ok(None) => {}
            Err(violation) => card.core.report(violation),
        }
    }
}

/// Dead firmware has no queue, and takes nothing.
fn take(core: &mut Core, function: Function, slot: u8) -> Result<Option<Command>, Violation> {
    let Some(address) = core.adapter.vhcas[function].queue.address_of(slot) else {
        return Ok(None);
    };
    let entry: CommandEntry = core.memory.spaces.of(function).read_obj(address)?;
    let malformed = |fault| Err(Violation::MalformedCommand { slot, fault });
    if !entry.get(CommandEntry::OWN) {
        return malformed("was not given to the card");
    }
    if !core.adapter.vhcas[function].queue.open(slot) {
        return malformed("came before the last one there was answered");
    }
    let eqn = core.adapter.vhcas[function]
        .routes
        .eq_for(EventType::Command);
    Ok(Some(Command {
        function,
        slot,
        address,
        entry,
        number: (entry.part::<QpNumber>(CommandEntry::IN)).get(QpNumber::QPN),
        eqn,
    }))
}

/// Runs a command that a hook had kept waiting.
pub fn resume(card: &mut Card, command: Command) {
    within(card, command, |card, command, input| {
        answer(card, command, input, None)
    });
}

/// Fetches a command's input for `work`, and puts any violation down to the command.
fn within(card: &mut Card, mut command: Command, work: impl FnOnce(&mut Card, Command, &Input)) {
    let ram = card.core.memory.spaces.of(command.function);
    let fetched = Input::fetch(command.function, ram, &command.entry);
    // A flow table's commands have it further on.
    if let (Ok(input), Some((Role::Names | Role::Frees, kind))) = (&fetched, role(command.opcode()))
    {
        command.number = role::number_named(input, kind).unwrap_or(command.number);
    }
    let (opcode, modifier) = command.name();
    let outer = card
        .core
        .board
        .violations
        .begin(Task::Command { opcode, modifier });
    match fetched {
        Ok(input) => work(card, command, &input),
        Err(undelivered) => {
            note_undelivered(&mut card.core, &mut command, undelivered);
            complete(&mut card.core, &command);
        }
    }
    card.core.board.violations.end(outer);
}

fn note_undelivered(core: &mut Core, command: &mut Command, undelivered: Undelivered) {
    let (Undelivered::Malformed(delivery) | Undelivered::Dma(delivery, _)) = undelivered;
    command.entry.set(CommandEntry::DELIVERY, delivery);
    let fault = match (undelivered, delivery) {
        (Undelivered::Dma(_, fault), _) => return core.report(fault),
        (_, Delivery::Type) => "has the wrong type",
        (_, Delivery::InputLength | Delivery::OutputLength) => "is too short or too long",
        (_, Delivery::Token) => "has a block with another token",
        (_, Delivery::BlockNumber) => "has a block out of order",
        _ => "has a block that is not aligned",
    };
    let slot = command.slot;
    core.report(Violation::MalformedCommand { slot, fault });
}

/// Shows a new command to the hooks, and runs it if they let it.
fn start(card: &mut Card, command: Command, input: &Input) {
    let (mut verdict, mut syndrome) = (Verdict::Pass, 0);
    if card.core.board.hooks.wants(Kind::Command) {
        let subject = card.core.subject(Kind::Command, &command.head());
        let mut subject =
            vocabulary::with_body(subject, input.opcode(), input.op_mod(), input.bytes());
        verdict = card.core.board.hooks.see(&mut subject);
        syndrome = subject.head::<CommandHead>().get(CommandHead::SYNDROME);
        inject::run_pending(card);
    }
    match verdict {
        _ if card.fault().is_some() => card.core.withheld.abandon(command),
        Verdict::Fail(status) => answer(card, command, input, Some((Status(status), syndrome))),
        _ if card.core.judge(verdict, Held::Command(command.clone())) > 0 => {
            answer(card, command, input, None)
        }
        _ => {}
    }
}

/// Runs a command, unless a hook has given it a `failure` with a syndrome, and writes its output.
fn answer(card: &mut Card, mut command: Command, input: &Input, failure: Option<(Status, u32)>) {
    let outcome = failure.map_or_else(|| execute(card, input), |(status, _)| Err(status));
    let core = &mut card.core;
    if command.function == Function::PF {
        pages::patrol(core);
        pages::balance(core);
    }
    let status = outcome.as_ref().err().copied().unwrap_or(Status::Success);
    let syndrome = match failure {
        Some((_, chosen @ 1..)) => chosen,
        _ => syndrome(input.opcode(), status),
    };
    let mut head =
        (command.head().with(CommandHead::STATUS, status)).with(CommandHead::SYNDROME, syndrome);
    let mut output = outcome.unwrap_or_default();
    output.0.resize(output.0.len().max(CommandEntry::INLINE), 0);
    let mut verdict = Verdict::Pass;
    if core.board.hooks.wants(Kind::Reply) {
        if let Some((Role::Makes, kind)) = role(input.opcode()) {
            head.set(CommandHead::NUMBER, role::number_in(&output.0, kind));
        }
        let subject = core.subject(Kind::Reply, &head);
        let mut subject = vocabulary::with_body(subject, input.opcode(), input.op_mod(), &output.0);
        verdict = core.board.hooks.see(&mut subject);
        head = subject.head();
        output = output.with(vocabulary::body_offset(input.opcode()), subject.body());
        if let Verdict::Fail(status) = verdict {
            head.set(CommandHead::STATUS, Status(status));
        }
    }
    let first = OutputHead(*output.0.first_chunk().unwrap_or(&[0; _]))
        .with(OutputHead::STATUS, head.get(CommandHead::STATUS))
        .with(OutputHead::SYNDROME, head.get(CommandHead::SYNDROME));
    let ram = core.memory.spaces.of(command.function);
    if let Err(undelivered) = output.with(0, &first).deliver(ram, &mut command.entry) {
        note_undelivered(core, &mut command, undelivered);
    }
    if core.judge(verdict, Held::Reply(command.clone())) > 0 {
        complete(core, &command);
    }
}

/// What real cards are seen to give. The driver only logs it.
fn syndrome(opcode: Opcode, status: Status) -> u32 {
    match (opcode, status) {
        (Opcode::CreateQp, Status::ExceedLim) => 0x19_c6d6,
        (Opcode::Rtr2RtsQp, Status::BadParam) => 0x4b_b88f,
        (Opcode::DeallocPd, Status::BadResState) => 0x31_b635,
        (Opcode::QueryHcaCap, Status::BadParam) => 0x5a_dd95,
        _ => 0,
    }
}

/// Hands the entry back to the driver.
pub fn complete(core: &mut Core, command: &Command) {
    core.adapter.vhcas[command.function]
        .queue
        .close(command.slot);
    let (ram, entry) = (
        core.memory.spaces.of(command.function),
        command.entry.with(CommandEntry::OWN, false),
    );
    let [.., last] = entry.0;
    let written = ram
        .write(
            command.address + CommandEntry::OUT as u64,
            &entry.0[CommandEntry::OUT..][..CommandEntry::INLINE],
        )
        // A driver that polls trusts the whole output once this byte changes.
        .and_then(|()| ram.release_u8(command.address + entry.0.len() as u64 - 1, last));
    if let Err(fault) = written {
        return core.report(fault);
    }
    if let Some(eqn) = command.eqn
        && core.adapter.vhcas[command.function]
            .routes
            .eq_for(EventType::Command)
            == Some(eqn)
    {
        let eqe = Eqe::default().with(Eqe::TYPE, EventType::Command);
        eq::post(
            core,
            eq_id(command.function, eqn),
            eqe.with(Eqe::VECTOR, 1 << command.slot),
        );
    }
}

fn execute(card: &mut Card, input: &Input) -> Outcome {
    if let Some(nic) = card.steering.nics.get(input.function()) {
        nic.flows.shortcut.close(&nic.flows);
    }
    let (opcode, core) = (input.opcode(), &mut card.core);
    let (function, adapter) = (input.function(), &core.adapter);
    if !adapter
        .capabilities
        .offers(opcode, adapter.kind_of(function))
    {
        return Err(Status::BadOp);
    }
    adapter.vhcas[function].life.admit(opcode)?;
    if function == Function::PF && matches!(role(opcode), Some((Role::Makes, _))) {
        pages::require_room(core)?;
    }
    users::run_for_user(card, input, dispatch)
}

fn dispatch(card: &mut Card, input: &Input) -> Outcome {
    use Opcode as O;
    let (opcode, core) = (input.opcode(), &mut card.core);
    match opcode {
        O::EnableHca => life::enable(core, input),
        O::DisableHca => life::disable(card, input),
        O::QueryIssi => life::query_issi(core, input),
        O::SetIssi => life::set_issi(core, input),
        O::QueryPages => pages::query(core, input),
        O::ManagePages => pages::manage(core, input),
        O::QueryHcaCap => life::query_capabilities(core, input),
        O::SetHcaCap => life::set_capabilities(core, input),
        O::QueryAdapter => life::query_adapter(core),
        O::InitHca => life::open(card, input),
        O::TeardownHca => life::tear_down(card, input),
        // The port is in no bond, and zeros say so.
        O::Nop | O::QueryLag => DONE,
        O::AccessReg => registers::access(core, input),
        O::QueryHcaVportContext => hca_vport::query_context(core, input),
        O::ModifyHcaVportContext => hca_vport::modify_context(core, input),
        O::QueryHcaVportGid => hca_vport::query_gids(core, input),
        O::QueryHcaVportPkey => hca_vport::query_pkeys(core, input),
        O::QueryVnicEnv => vport::query_environment(core, input),
        O::QueryVportState => vport::query_state(core, input),
        O::ModifyVportState => vport::modify_state(core, input),
        O::QueryNicVportContext => vport::query_context(core, input),
        O::ModifyNicVportContext => vport::modify_context(core, input),
        O::QueryEswVportContext => vport::query_switch_side(core, input),
        O::ModifyEswVportContext => vport::modify_switch_side(core, input),
        O::QueryVportCounter => vport::query_counters(core, input),
        O::QueryRoceAddress | O::SetRoceAddress => vport::access_roce_address(core, input),
        O::SetL2TableEntry | O::DeleteL2TableEntry => vport::change_l2_table(core, input),
        O::CreateSq | O::CreateRq => work_queues::create(card, input),
        O::ModifySq | O::ModifyRq => work_queues::modify(card, input),
        O::QuerySq | O::QueryRq => work_queues::query(card, input),
        O::DestroySq | O::DestroyRq => work_queues::destroy(card, input),
        O::AllocTransportDomain => nic::allocate_domain(card, input),
        O::DeallocTransportDomain => nic::free_domain(card, input),
        O::CreateTis => nic::create_tis(card, input),
        O::ModifyTis => nic::modify_tis(card, input),
        O::QueryTis => nic::query_tis(card, input),
        O::DestroyTis => nic::destroy_tis(card, input),
        O::CreateTir => nic::create_tir(card, input),
        O::ModifyTir => nic::modify_tir(card, input),
        O::QueryTir => nic::query_tir(card, input),
        O::DestroyTir => nic::destroy_tir(card, input),
        O::CreateRqt => nic::create_rqt(card, input),
        O::ModifyRqt => nic::modify_rqt(card, input),
        O::DestroyRqt => nic::destroy_rqt(card, input),
        O::CreateFlowTable => flow::create_table(card, input),
        O::ModifyFlowTable => flow::modify_table(card, input),
        O::SetFlowTableRoot => flow::set_root(card, input),
        O::DestroyFlowTable => flow::destroy_table(card, input),
        O::CreateFlowGroup => flow::create_group(card, input),
        O::DestroyFlowGroup => flow::destroy_group(card, input),
        O::SetFlowTableEntry => flow::set_entry(card, input),
        O::DeleteFlowTableEntry => flow::delete_entry(card, input),
        O::AllocFlowCounter => flow::allocate_counter(card, input),
        O::QueryFlowCounter => flow::query_counters(card, input),
        O::DeallocFlowCounter => flow::free_counter(card, input),
        O::AllocModifyHeaderContext => flow::allocate_header(card, input),
        O::DeallocModifyHeaderContext => flow::free_header(card, input),
        O::MadIfc => port::mad_ifc(core, input),
        O::AttachToMcg | O::DetachFromMcg => port::attach_or_detach(card, input),
        O::AllocQCounter => counters::allocate(core, input),
        O::DeallocQCounter => counters::free(core, input),
        O::QueryQCounter => counters::query(core, input),
        O::AllocPd => memory::allocate_pd(core, input),
        O::DeallocPd => memory::free_pd(card, input),
        O::AllocXrcd => memory::allocate_xrcd(core, input),
        O::DeallocXrcd => memory::free_xrcd(card, input),
        O::AllocMemic => memory::allocate_memic(core, input),
        O::DeallocMemic => memory::free_memic(core, input),
        O::CreatePsv => memory::create_psvs(core, input),
        O::DestroyPsv => memory::destroy_psv(core, input),
        O::CreateMkey => mkey::create(core, input),
        O::QueryMkey => mkey::query(core, input),
        O::DestroyMkey => mkey::destroy(core, input),
        O::QuerySpecialContexts => mkey::query_special(),
        O::PageFaultResume => mkey::resume_after_fault(card, input),
        O::CreateUctx => users::create_context(core, input),
        O::DestroyUctx => users::destroy_context(core, input),
        O::CreateUmem => users::create_umem(core, input),
        O::DestroyUmem => users::destroy_umem(core, input),
        O::AllocUar => queues::allocate_uar(core, input),
        O::DeallocUar => queues::free_uar(core, input),
        O::CreateEq => queues::create_eq(core, input),
        O::DestroyEq => queues::destroy_eq(core, input),
        O::CreateCq => queues::create_cq(core, input),
        O::QueryCq => queues::query_cq(core, input),
        O::ModifyCq => queues::modify_cq(core, input),
        O::DestroyCq => queues::destroy_cq(card, input),
        O::CreateRmp => srq::create_rmp(core, input),
        O::ModifyRmp => srq::modify_rmp(core, input),
        O::QueryRmp => srq::query_rmp(core, input),
        O::CreateXrcSrq => srq::create_xrc(core, input),
        O::ArmXrcSrq => srq::arm_xrc(core, input),
        O::QueryXrcSrq => srq::query_xrc(core, input),
        O::CreateXrq => srq::create_xrq(core, input),
        O::ArmRq => srq::arm_xrq(core, input),
        O::QueryXrq => srq::query_xrq(core, input),
        O::DestroyRmp | O::DestroyXrcSrq | O::DestroyXrq => srq::destroy(card, input),
        O::CreateDct => dct::create(card, input),
        O::QueryDct => dct::query(card, input),
        O::DrainDct => dct::drain(card, input),
        O::DestroyDct => dct::destroy(card, input),
        O::CreateQp => qp::create(card, input),
        O::QueryQp => qp::query(card, input),
        O::ToErrQp => qp::fail(card, input),
        O::ToRstQp => qp::reset(card, input),
        O::DestroyQp => qp::destroy(card, input),
        _ => qp::modify(card, input),
    }
}
