//! BAR0: the initialisation segment in its first pages, then the UARs, and last the device memory.

pub mod doorbell;

pub use doorbell::Doorbells;

use std::ops::Range;

use super::ifc::{init_seg, uar};
use super::{Card, cmd, health, memic, vhca};
use crate::pci::{Bar, Function, Geometry};

pub const LOG_UARS: u8 = 13;
pub const LOG_VF_UARS: u8 = 10;

const BAR0: Bar = Bar {
    index: 0,
    size: uar::SIZE << LOG_UARS,
    is_prefetchable: true,
    ignored_writes: [0; 2],
};

pub const GEOMETRY: Geometry = Geometry {
    bars: &[BAR0],
    vf_bar: Bar {
        size: uar::SIZE << LOG_VF_UARS,
        ..BAR0
    },
    msix_table: 0x2000,
    msix_pending: 0x3000,
    lanes: 16,
    has_pin: false,
};

const INTERFACE_REVISION: u32 = 5;
/// Bits 10 to 8 of `CMDQ_ADDR_L_SZ` are the interface's state. The driver takes this one for a dead card.
const DISABLED: u32 = 1;
const STATE_SHIFT: u32 = 8;
/// The unit of a timeout. Source: `tout_convert_iseg_to_ms`.
const IN_SECONDS: u32 = 1 << 29;

/// The pages below hold the registers and the MSI-X tables, and those above the PF's device memory.
pub fn uars(function: Function) -> Range<u32> {
    match function {
        Function::PF => 4..31 << 8,
        _ => 4..1 << LOG_VF_UARS,
    }
}

pub fn read(card: &Card, function: Function, offset: u64, data: &mut [u8]) {
    if function == Function::PF && memic::WINDOW.contains(&offset) {
        return card.core.adapter.memic.read(offset, data);
    }
    for (step, byte) in (0..).zip(data) {
        let at = offset.wrapping_add(step);
        *byte = register(card, function, at & !3).to_be_bytes()[(at % 4) as usize];
    }
}

fn register(card: &Card, function: Function, offset: u64) -> u32 {
    let core = &card.core;
    let vhca = &core.adapter.vhcas[function];
    let queue = &vhca.queue;
    let [major, minor, subminor] = core.board.datasheet.firmware.version.map(u32::from);
    let low = |value: u64| (value & 0xffff_ffff) as u32;
    let timeout = u32::from(core.adapter.capabilities.cmd_exec_to());
    match offset {
        init_seg::FW_REV => minor << 16 | major,
        init_seg::CMDIF_REV_FW_SUB => INTERFACE_REVISION << 16 | subminor,
        init_seg::CMDQ_ADDR_H => queue.high_word(),
        init_seg::CMDQ_ADDR_L_SZ => {
            // A VF's driver learns from this that the PF has reset the card.
            let is_reset = function != Function::PF && !queue.is_started();
            let is_dead = card.fault().is_some() || vhca.life.is_shut_off() || is_reset;
            queue.low_word() | (DISABLED * u32::from(is_dead)) << STATE_SHIFT
        }
        // A VF's driver recovers when the PF's does, and tries only once. With this it waits for the PF's.
        init_seg::INITIALIZING => {
            u32::from(core.adapter.eswitch.vports[function].was_enabled) << 31
        }
        // The driver takes the first only if there is the second.
        init_seg::CMD_EXEC_TO | init_seg::CMD_Q_INIT_TO if timeout > 0 => IN_SECONDS | timeout,
        init_seg::INTERNAL_TIMER_H => low(core.clock() >> 32),
        init_seg::INTERNAL_TIMER_L => low(core.clock()),
        init_seg::HEALTH_COUNTER => vhca.health.counter(core.schedule.now),
        _ => {
            let index = offset.wrapping_sub(init_seg::HEALTH) / 4;
            let health = health::buffer(card, function);
            let word = usize::try_from(index)
                .ok()
                .and_then(|index| health.0.as_chunks().0.get(index));
            word.map_or(0, |&word| u32::from_be_bytes(word))
        }
    }
}

pub fn write(card: &mut Card, function: Function, offset: u64, data: &[u8]) {
    if function == Function::PF && memic::WINDOW.contains(&offset) {
        return card.core.adapter.memic.write(offset, data);
    }
    if !offset.is_multiple_of(4) || offset >= BAR0.size {
        return;
    }
    for (at, &word) in (offset..BAR0.size).step_by(4).zip(data.as_chunks().0) {
        let (word, vhca) = (
            u32::from_be_bytes(word),
            &mut card.core.adapter.vhcas[function],
        );
        match at {
            init_seg::CMDQ_ADDR_H => vhca.queue.set_high_word(word),
            init_seg::CMDQ_ADDR_L_SZ => start_or_stop(card, function, word),
            init_seg::CMD_DBELL => cmd::ring(card, function, word),
            _ if at / uar::SIZE >= uars(function).start.into() && vhca.life.is_open() => {
                doorbell::write(card, function, at, word);
            }
            _ => {}
        }
    }
}

/// A driver resets nothing at its probe, nor when it recovers dead firmware. It only gives the queue's
/// address, so that is when the card forgets the last driver. A fast teardown ends here too.
fn start_or_stop(card: &mut Card, function: Function, word: u32) {
    let high_word = card.core.adapter.vhcas[function].queue.high_word();
    vhca::restart(card, function, |fresh| {
        fresh.queue.set_high_word(high_word);
        match word >> STATE_SHIFT & 7 {
            0 => fresh.queue.start(word),
            _ => fresh.life.shut_off(),
        }
    });
}
