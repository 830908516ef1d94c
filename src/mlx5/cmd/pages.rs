//! The host pages that the firmware borrows: some to start, and more as its objects grow.
//!
//! The objects themselves live in the host's memory. Each page only gets a stamp, which shows whether
//! the driver has put it to another use. Only the PF lends any, and only for itself.

use std::collections::BTreeMap;

use zerocopy::IntoBytes;

use super::life::require_own_function;
use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::dma::DmaSpace;
use crate::layout::Layout;
use crate::mlx5::ifc::{ManagePagesIn, ManagePagesOut, QueryPagesOut, Status};
use crate::mlx5::{Core, events};
use crate::pci::Function;
use crate::rdma::Violation;

/// What it takes to answer the commands that come before INIT_HCA.
const BOOT_PAGES: usize = 6;
const PF: Function = Function::PF;
const PAGE_SIZE: usize = 4096;
/// Running firmware asks for whole batches. The pages of its start have room for the first.
const BATCH: u16 = 64;
/// The most that injections can make it ask for, together.
const MAX_RESERVE: usize = 1 << 16;
const STAMP: u64 = u64::from_be_bytes(*b"fw page!");

#[derive(Default)]
pub struct FirmwarePages {
    /// By address: whether it was still stamped at the last look.
    held: BTreeMap<u64, bool>,
    /// The page that was looked at last.
    cursor: u64,
    /// What events have asked for and offered, and the driver has yet to give and to take.
    asked: usize,
    offered: usize,
    /// What injections have added to its needs.
    reserve: usize,
    /// The driver has said that it has no memory, and has given none since.
    is_refused: bool,
}

impl FirmwarePages {
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// For firmware that has been torn down.
    pub fn with_no_requests(self) -> Self {
        Self {
            held: self.held,
            ..Self::default()
        }
    }

    /// How many it will hold once the driver has answered every event.
    fn expected(&self) -> usize {
        (self.held() + self.asked).saturating_sub(self.offered)
    }
}

fn stamp(address: u64) -> [u8; 8] {
    (address ^ STAMP).to_be_bytes()
}

fn is_stamped(ram: &DmaSpace, address: u64) -> bool {
    ram.read_obj(address) == Ok(stamp(address))
}

/// How many pages INIT_HCA needs.
fn for_start(core: &Core) -> usize {
    core.board.datasheet.firmware.pages.into()
}

pub fn missing_for_start(core: &Core) -> usize {
    for_start(core).saturating_sub(core.adapter.vhcas[PF].life.pages.held())
}

/// How many pages running firmware needs, if its objects were to grow by `margin` pages.
fn needed(core: &Core, margin: usize) -> usize {
    let (objects, batch) = (
        core.adapter.vhcas[PF].objects.quota.used() / PAGE_SIZE + margin,
        usize::from(BATCH),
    );
    for_start(core) + core.adapter.vhcas[PF].life.pages.reserve + objects / batch * batch
}

pub fn query(core: &Core, input: &Input) -> Outcome {
    const BOOT: u16 = 1;
    const INIT: u16 = 2;
    const REGULAR: u16 = 3;
    require_own_function(input)?;
    let pages = &core.adapter.vhcas[PF].life.pages;
    let count = match input.op_mod() {
        BOOT..=REGULAR if input.function() != PF => 0,
        BOOT => (for_start(core).min(BOOT_PAGES)).saturating_sub(pages.held()),
        INIT => missing_for_start(core),
        REGULAR => pages.asked,
        _ => return Err(Status::BadParam),
    };
    let count = u32::try_from(count).or(Err(Status::Internal))?;
    Ok(Output::of(
        &QueryPagesOut::default().with(QueryPagesOut::NUM_PAGES, count),
    ))
}

pub fn manage(core: &mut Core, input: &Input) -> Outcome {
    const CANNOT_GIVE: u16 = 0;
    const GIVE: u16 = 1;
    const TAKE: u16 = 2;
    require_own_function(input)?;
    let count = input
        .record::<ManagePagesIn>()?
        .get(ManagePagesIn::INPUT_NUM_ENTRIES) as usize;
    match input.op_mod() {
        // A VF is asked for no page, and Linux 6.1 gives it that many.
        GIVE if input.function() != PF && count == 0 => DONE,
        _ if input.function() != PF => Err(Status::BadParam),
        CANNOT_GIVE => {
            let pages = &mut core.adapter.vhcas[PF].life.pages;
            (pages.asked, pages.reserve, pages.is_refused) = (0, 0, true);
            DONE
        }
        GIVE => accept(core, input.list(ManagePagesIn::PAS, count)?),
        TAKE => {
            let room = input.room().saturating_sub(ManagePagesOut::PAS) / 8;
            let list = give_back(core, count.min(room));
            let count = u32::try_from(list.len()).or(Err(Status::Internal))?;
            let head = ManagePagesOut::default().with(ManagePagesOut::OUTPUT_NUM_ENTRIES, count);
            Ok(Output::of(&head).with(ManagePagesOut::PAS, list.as_bytes()))
        }
        _ => Err(Status::BadParam),
    }
}

/// Takes all of `list`, or none.
fn accept(core: &mut Core, list: impl ExactSizeIterator<Item = u64>) -> Outcome {
    if list.len() > missing_for_start(core) + core.adapter.vhcas[PF].life.pages.asked {
        return Err(Status::ExceedLim);
    }
    let (pages, mut new) = (&mut core.adapter.vhcas[PF].life.pages, BTreeMap::new());
    for address in list {
        if !address.is_multiple_of(PAGE_SIZE as u64) {
            return Err(Status::BadParam);
        }
        let stamped = if pages.held.contains_key(&address) || new.insert(address, true).is_some() {
            Err(Violation::FirmwarePageInUse { address })
        } else {
            let ram = core.memory.spaces.of(PF);
            ram.write(address, &stamp(address)).map_err(Violation::from)
        };
        if let Err(violation) = stamped {
            core.report(violation);
            return Err(Status::BadParam);
        }
    }
    (pages.asked, pages.is_refused) = (pages.asked.saturating_sub(new.len()), false);
    pages.held.extend(new);
    DONE
}

/// Running firmware parts only with what it has offered.
fn give_back(core: &mut Core, mut count: usize) -> Vec<[u8; 8]> {
    let (least, life) = (for_start(core), &mut core.adapter.vhcas[PF].life);
    if life.is_open() {
        let pages = &mut life.pages;
        let offered = count.min(pages.offered);
        count = offered.min(pages.held().saturating_sub(least));
        pages.offered -= offered;
        // The driver answers events in order, so pages that have not come by now never will.
        pages.asked = pages.asked.saturating_sub(offered - count);
    }
    let held = &mut life.pages.held;
    let list = Vec::from_iter(std::iter::from_fn(|| held.pop_first()).take(count));
    let checked = list.into_iter().map(|(address, was_stamped)| {
        if was_stamped && !is_stamped(core.memory.spaces.of(PF), address) {
            core.report(Violation::FirmwarePageInUse { address });
        }
        address.to_be_bytes()
    });
    checked.collect()
}

/// Looks at the next page's stamp, so that a page which is never asked back is checked too.
pub fn patrol(core: &mut Core) {
    let FirmwarePages { held, cursor, .. } = &mut core.adapter.vhcas[PF].life.pages;
    let Some((&address, was_stamped)) = held.range_mut(*cursor..).next() else {
        *cursor = 0;
        return;
    };
    *cursor = address + 1;
    if *was_stamped && !is_stamped(core.memory.spaces.of(PF), address) {
        *was_stamped = false;
        core.report(Violation::FirmwarePageInUse { address });
    }
}

/// Firmware does not wait for its pages. But once it has been refused them, it makes no object, and
/// asks again at each attempt.
pub fn require_room(core: &mut Core) -> Result<(), Status> {
    let (needed, pages) = (needed(core, 0), &core.adapter.vhcas[PF].life.pages);
    if !pages.is_refused || pages.held() >= needed {
        return Ok(());
    }
    ask(core, needed.saturating_sub(pages.expected()));
    Err(Status::NoResources)
}

/// After each command: asks for what the objects have come to need, or offers what they no longer do.
pub fn balance(core: &mut Core) {
    if !core.adapter.vhcas[PF].life.is_open() {
        return;
    }
    // With the margin, one object that comes and goes does not move a batch each time.
    let (least, most) = (needed(core, 0), needed(core, (BATCH / 2).into()));
    let pages = &mut core.adapter.vhcas[PF].life.pages;
    pages.is_refused &= pages.held() < least;
    let expected = pages.expected();
    if expected < least && !pages.is_refused {
        ask(core, least - expected);
    } else if let Ok(count @ 1..) = i32::try_from(expected.saturating_sub(most))
        && events::request_pages(core, -count)
    {
        core.adapter.vhcas[PF].life.pages.offered += expected - most;
    }
}

fn ask(core: &mut Core, count: usize) {
    if let Ok(signed @ 1..) = i32::try_from(count)
        && events::request_pages(core, signed)
    {
        core.adapter.vhcas[PF].life.pages.asked += count;
    }
}

/// Asks for pages that no object needs, and keeps them until [`inject_return`].
pub fn inject_request(core: &mut Core, count: Option<u16>) {
    let count = count.unwrap_or(BATCH);
    if events::request_pages(core, count.into()) {
        let pages = &mut core.adapter.vhcas[PF].life.pages;
        let count = usize::from(count).min(MAX_RESERVE - pages.reserve);
        pages.reserve += count;
        pages.asked += count;
    }
}

/// Offers `count` pages. The driver gets no more of them than injections have asked for.
pub fn inject_return(core: &mut Core, count: Option<u16>) {
    let count = count.unwrap_or(BATCH);
    if events::request_pages(core, -i32::from(count)) {
        let pages = &mut core.adapter.vhcas[PF].life.pages;
        let count = usize::from(count).min(pages.reserve);
        pages.reserve -= count;
        pages.offered += count;
    }
}
