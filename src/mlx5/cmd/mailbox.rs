//! A command's input and output: 16 bytes in its queue entry, and the rest in chains of blocks.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::dma::{DmaFault, DmaSpace};
use crate::layout::Layout;
use crate::mlx5::ifc::{BlockTail, CommandEntry, Delivery, InputHead, Opcode, Status, UserHead};

use crate::pci::Function;
use CommandEntry as E;

/// Room for the page list of a 2 GiB region in small pages. A longer one goes by UMR.
const MAX_LENGTH: u32 = (4 << 20) + 4096;

/// Why a command did not reach the firmware, or its output the driver.
#[derive(Clone, Copy)]
pub enum Undelivered {
    Malformed(Delivery),
    Dma(Delivery, DmaFault),
}

/// Visits the address of each block that `len` bytes need. The driver reuses chains that are longer
/// than the command, so the length ends the walk, and not a null link.
fn walk(
    ram: &DmaSpace,
    entry: &CommandEntry,
    (mut address, len): (u64, usize),
    bad_pointer: Delivery,
    mut visit: impl FnMut(u64, std::ops::Range<usize>) -> Result<(), DmaFault>,
) -> Result<(), Undelivered> {
    let unreachable = |fault| Undelivered::Dma(bad_pointer, fault);
    for (number, start) in (0..).zip((E::INLINE..len).step_by(BlockTail::DATA)) {
        if !address.is_multiple_of(BlockTail::ALIGNMENT) {
            return Err(Undelivered::Malformed(bad_pointer));
        }
        let tail: BlockTail = (ram.read_obj(address + BlockTail::OFFSET)).map_err(unreachable)?;
        if tail.get(BlockTail::BLOCK_NUM) != number {
            return Err(Undelivered::Malformed(Delivery::BlockNumber));
        }
        if tail.get(BlockTail::TOKEN) != entry.get(E::TOKEN) {
            return Err(Undelivered::Malformed(Delivery::Token));
        }
        visit(address, start..len.min(start + BlockTail::DATA)).map_err(unreachable)?;
        address = tail.get(BlockTail::NEXT);
    }
    Ok(())
}

/// The card's copy of a command's input.
pub struct Input {
    function: Function,
    bytes: Vec<u8>,
    /// How many bytes of output the driver has room for.
    room: usize,
}

impl Input {
    /// Checks the output's chain too, so that no command runs whose result would be lost.
    pub fn fetch(
        function: Function,
        ram: &DmaSpace,
        entry: &CommandEntry,
    ) -> Result<Self, Undelivered> {
        let length = |field, complaint| match entry.get(field) {
            len @ 8..=MAX_LENGTH => Ok(len as usize),
            _ => Err(Undelivered::Malformed(complaint)),
        };
        if entry.get(E::TYPE) != E::PCIE {
            return Err(Undelivered::Malformed(Delivery::Type));
        }
        let len = length(E::INLEN, Delivery::InputLength)?;
        let room = length(E::OUTLEN, Delivery::OutputLength)?;
        let output = (entry.get(E::OUT_PTR), room);
        walk(ram, entry, output, Delivery::OutputPointer, |_, _| Ok(()))?;
        let mut bytes = entry.0[E::IN..][..len.min(E::INLINE)].to_vec();
        let input = (entry.get(E::IN_PTR), len);
        walk(ram, entry, input, Delivery::InputPointer, |block, part| {
            bytes.resize(part.end, 0);
            ram.read(block, &mut bytes[part])
        })?;
        bytes.resize(len.max(E::INLINE), 0);
        Ok(Self {
            function,
            bytes,
            room,
        })
    }

    /// Whose driver has sent it.
    pub fn function(&self) -> Function {
        self.function
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn head(&self) -> InputHead {
        self.record().unwrap_or_default()
    }

    pub fn opcode(&self) -> Opcode {
        self.head().get(InputHead::OPCODE)
    }

    pub fn op_mod(&self) -> u16 {
        self.head().get(InputHead::OP_MOD)
    }

    /// The user context that the command is for.
    pub fn uid(&self) -> u16 {
        self.record::<UserHead>()
            .unwrap_or_default()
            .get(UserHead::UID)
    }

    pub fn room(&self) -> usize {
        self.room
    }

    pub fn record<T: FromBytes>(&self) -> Result<T, Status> {
        self.nested(0)
    }

    pub fn nested<T: FromBytes>(&self, offset: usize) -> Result<T, Status> {
        let rest = self.bytes.get(offset..).unwrap_or_default();
        let (record, _) = T::read_from_prefix(rest).or(Err(Status::BadInputLength))?;
        Ok(record)
    }

    /// `count` words of 64 bits, such as the addresses of pages.
    pub fn list(
        &self,
        offset: usize,
        count: usize,
    ) -> Result<impl ExactSizeIterator<Item = u64>, Status> {
        let (words, _) = self.bytes.get(offset..).unwrap_or_default().as_chunks();
        let words = words.get(..count).ok_or(Status::BadInputLength)?;
        Ok(words.iter().map(|&word| u64::from_be_bytes(word)))
    }
}

/// What a command answers, from its first byte on. The status is filled in afterwards.
#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Output {
    pub fn of<T: IntoBytes + Immutable + ?Sized>(record: &T) -> Self {
        Self::default().with(0, record)
    }

    pub fn with<T: IntoBytes + Immutable + ?Sized>(mut self, offset: usize, record: &T) -> Self {
        let end = offset + size_of_val(record);
        self.0.resize(self.0.len().max(end), 0);
        self.0[offset..end].copy_from_slice(record.as_bytes());
        self
    }

    /// Writes as much as the driver has room for. The first bytes go in `entry`.
    pub fn deliver(&self, ram: &DmaSpace, entry: &mut CommandEntry) -> Result<(), Undelivered> {
        let len = self.0.len().min(entry.get(E::OUTLEN) as usize);
        entry.put(E::OUT, &[0u8; E::INLINE]);
        entry.put(E::OUT, &self.0[..len.min(E::INLINE)]);
        let output = (entry.get(E::OUT_PTR), len);
        walk(
            ram,
            entry,
            output,
            Delivery::OutputPointer,
            |block, part| ram.write(block, &self.0[part]),
        )
    }
}
