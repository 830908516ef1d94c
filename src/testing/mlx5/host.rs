//! One guest's mlx5_core: the probe, commands, events and MADs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queues::Entries;
use super::*;
use crate::dma::DmaSpace;
use crate::fabric::{Fabric, Topology};
use crate::hca::{Dump, Hca, Profile};
use crate::ib::attributes::{PortInfo, PortState};
use crate::ib::mad::{Class, Mad, Method, SmpData, smp};

use CommandEntry as E;

const QUEUE: u64 = 0x1000;
/// Where the chains of the input and of the output start. Each has room for 2 MiB of data.
const INBOX: u64 = 4 << 20;
const OUTBOX: u64 = 8 << 20;
const HEAP: u64 = 12 << 20;
const TOKEN: u8 = 0x5a;

pub fn profile() -> Profile {
    Profile::built_in("connectx5").unwrap()
}

/// The input of a command.
#[derive(Clone)]
pub struct Input(pub Vec<u8>);

impl Input {
    pub fn new(opcode: Opcode) -> Self {
        Self::of(opcode, &InputHead::default())
    }

    pub fn of<T: IntoBytes + Immutable>(opcode: Opcode, record: &T) -> Self {
        Self(record.as_bytes().to_vec()).with(0, &opcode.0.to_be_bytes())
    }

    /// For a command that names one object.
    pub fn naming(opcode: Opcode, number: u32) -> Self {
        Self::of(opcode, &QpNumber::default().with(QpNumber::QPN, number))
    }

    pub fn uid(self, uid: u16) -> Self {
        self.with(2, &uid.to_be_bytes())
    }

    pub fn op_mod(self, op_mod: u16) -> Self {
        self.with(6, &op_mod.to_be_bytes())
    }

    pub fn with<T: IntoBytes + Immutable + ?Sized>(mut self, offset: usize, record: &T) -> Self {
        let end = offset + size_of_val(record);
        self.0.resize(self.0.len().max(end), 0);
        self.0[offset..end].copy_from_slice(record.as_bytes());
        self
    }

    pub fn list(self, offset: usize, words: impl IntoIterator<Item = u64>) -> Self {
        self.with(
            offset,
            &Vec::from_iter(words.into_iter().map(u64::to_be_bytes))[..],
        )
    }
}

#[derive(Clone)]
pub struct Host {
    pub rig: Rig,
    pub node: usize,
    pub function: Function,
    pub is_ethernet: bool,
    pub ram: DmaSpace,
    pub uar: u32,
    pub pd: u32,
    /// The one EQ, which takes every event but those of commands, pages and page faults.
    pub eqn: u8,
    allocated: Rc<Cell<u64>>,
    eq: Option<Rc<RefCell<Entries>>>,
}

impl Host {
    pub const RAM: u64 = 64 << 20;
    pub const VECTOR: u16 = 3;

    /// It has given the card its command queue, and sent no command.
    pub fn new(rig: &Rig, node: usize) -> Self {
        Self::with_ram(rig, (node, Function::PF), Self::fresh_ram())
    }

    pub fn fresh_ram() -> DmaSpace {
        DmaSpace::anonymous(Self::RAM.try_into().unwrap()).unwrap()
    }

    pub fn with_ram(rig: &Rig, (node, function): (usize, Function), ram: DmaSpace) -> Self {
        let is_ethernet = !rig.fabric().card_mut(node).dump(Dump::Eth).is_empty();
        let host = Self {
            rig: rig.clone(),
            node,
            function,
            is_ethernet,
            ram,
            uar: 0,
            pd: 0,
            eqn: 0,
            allocated: Rc::default(),
            eq: None,
        };
        host.card(|card| {
            card.set_memory(function, host.ram.clone());
            card.config_write(function, 0x04, &[0x06]);
            card.config_write(function, 0x9f, &[0x80]);
        });
        host.give_queue();
        host
    }

    /// Two probed cards with one cable between them, and LIDs 1 and 2. Each comes with its QP0.
    pub fn pair() -> (Rig, [Qp; 2]) {
        Self::pair_of(&profile())
    }

    pub fn pair_of(profile: &Profile) -> (Rig, [Qp; 2]) {
        let (rig, qp0s) = Self::cabled_pair(profile);
        for state in [PortState::Armed, PortState::Active] {
            qp0s.iter().for_each(|qp0| qp0.host.set_state(state));
        }
        for Qp { host, .. } in &qp0s {
            host.answer_knock();
            host.eqes();
            host.interrupts();
        }
        (rig, qp0s)
    }

    /// The same, with the link up and the ports not configured.
    pub fn cabled_pair(profile: &Profile) -> (Rig, [Qp; 2]) {
        let topology = Topology::parse("Ca 1 \"a\"\n[1] \"b\"[1]\nCa 1 \"b\"\n").unwrap();
        let rig =
            Rig::of(Fabric::with_profiles(&topology, &[profile.clone(), profile.clone()]).unwrap());
        let qp0s = [0, 1].map(|node| Self::new(&rig, node).probed().special_qp(ServiceType::Qp0));
        rig.sleep(Rig::TRAINING);
        (rig, qp0s)
    }

    pub fn give_queue(&self) {
        self.write(init_seg::CMDQ_ADDR_H, 0);
        self.write(init_seg::CMDQ_ADDR_L_SZ, QUEUE.try_into().unwrap());
    }

    /// From ENABLE_HCA to INIT_HCA.
    pub fn start_firmware(&self) {
        self.give(Input::new(Opcode::EnableHca)).unwrap();
        for stage in [1, 2] {
            let wanted: QueryPagesOut = self
                .query(Input::new(Opcode::QueryPages).op_mod(stage), 0)
                .unwrap();
            let count = wanted.get(QueryPagesOut::NUM_PAGES);
            if count == 0 {
                continue;
            }
            let head = ManagePagesIn::default().with(ManagePagesIn::INPUT_NUM_ENTRIES, count);
            let input = Input::of(Opcode::ManagePages, &head).op_mod(1);
            self.give(input.list(ManagePagesIn::PAS, self.buffer(4096 * u64::from(count)).1))
                .unwrap();
        }
        self.give(Input::new(Opcode::InitHca)).unwrap();
    }

    /// With a UAR, a PD and an EQ.
    pub fn probed(mut self) -> Self {
        self.start_firmware();
        self.uar = self.make(Input::new(Opcode::AllocUar)).unwrap();
        self.pd = self.make(Input::new(Opcode::AllocPd)).unwrap();
        let others = [
            EventType::Command,
            EventType::PageRequest,
            EventType::PageFault,
        ];
        let (eqn, entries) = self.create_eq(!others.map(|event| 1 << event.0).iter().sum::<u64>());
        (self.eqn, self.eq) = (eqn, Some(Rc::new(entries.into())));
        self
    }

    pub fn create_eq(&self, types: u64) -> (u8, Entries) {
        let (entries, pages) = Entries::new(self, 6, 64);
        let context = Eqc::default()
            .with(Eqc::LOG_EQ_SIZE, 6)
            .with(Eqc::UAR_PAGE, self.uar)
            .with(Eqc::INTR, Self::VECTOR);
        let input = Input::new(Opcode::CreateEq)
            .with(CreateEqIn::EQ_CONTEXT_ENTRY, &context)
            .list(CreateEqIn::EVENT_BITMASK, [types])
            .list(CreateEqIn::PAS, pages);
        (self.make(input).unwrap().try_into().unwrap(), entries)
    }

    pub fn card<T>(&self, work: impl FnOnce(&mut Hca) -> T) -> T {
        work(self.rig.fabric().card_mut(self.node))
    }

    pub fn write(&self, offset: u64, word: u32) {
        self.card(|card| card.bar_write(self.function, 0, offset, &word.to_be_bytes()));
    }

    pub fn read(&self, offset: u64) -> u32 {
        let mut data = [0; 4];
        self.card(|card| card.bar_read(self.function, 0, offset, &mut data));
        u32::from_be_bytes(data)
    }

    pub fn doorbell(&self, register: u64, words: &[u32]) {
        let first = u64::from(self.uar) * uar::SIZE + register;
        (first..)
            .step_by(4)
            .zip(words)
            .for_each(|(at, &word)| self.write(at, word));
    }

    /// Writes the chains for a command with `room` bytes of output, and returns its entry.
    pub fn prepare(&self, Input(input): &Input, room: usize) -> CommandEntry {
        let output = vec![0; room];
        for (start, bytes) in [(INBOX, input), (OUTBOX, &output)] {
            let blocks = bytes
                .get(E::INLINE..)
                .unwrap_or_default()
                .chunks(BlockTail::DATA);
            for ((number, address), data) in (0..).zip((start..).step_by(1024)).zip(blocks) {
                let tail = BlockTail::default()
                    .with(BlockTail::NEXT, address + 1024)
                    .with(BlockTail::BLOCK_NUM, number)
                    .with(BlockTail::TOKEN, TOKEN);
                self.ram.write(address, data).unwrap();
                self.ram
                    .write(address + BlockTail::OFFSET, &tail.0)
                    .unwrap();
            }
        }
        let mut entry = E::default()
            .with(E::TYPE, E::PCIE)
            .with(E::INLEN, input.len().try_into().unwrap())
            .with(E::IN_PTR, INBOX)
            .with(E::OUTLEN, room.try_into().unwrap())
            .with(E::OUT_PTR, OUTBOX)
            .with(E::TOKEN, TOKEN)
            .with(E::OWN, true);
        entry.put(E::IN, &input[..input.len().min(E::INLINE)]);
        entry
    }

    /// Returns the entry as the card has left it.
    pub fn post_command(&self, slot: u8, entry: &CommandEntry) -> CommandEntry {
        self.ram
            .write(QUEUE + 64 * u64::from(slot), &entry.0)
            .unwrap();
        self.write(init_seg::CMD_DBELL, 1 << slot);
        self.entry(slot)
    }

    pub fn entry(&self, slot: u8) -> CommandEntry {
        self.ram.read_obj(QUEUE + 64 * u64::from(slot)).unwrap()
    }

    /// Returns `room` bytes of output.
    pub fn command(&self, input: &Input, room: usize) -> Result<Vec<u8>, Status> {
        let done = self.post_command(0, &self.prepare(input, room));
        assert_eq!(
            (done.get(E::OWN), done.get(E::DELIVERY)),
            (false, Delivery::Good)
        );
        let mut output = done.0[E::OUT..][..E::INLINE].to_vec();
        output.resize(room.max(E::INLINE), 0);
        for (address, data) in (OUTBOX..)
            .step_by(1024)
            .zip(output[E::INLINE..].chunks_mut(BlockTail::DATA))
        {
            self.ram.read(address, data).unwrap();
        }
        match Status(output[0]) {
            Status::Success => Ok(output),
            status => Err(status),
        }
    }

    pub fn give(&self, input: Input) -> Result<(), Status> {
        self.command(&input, E::INLINE).map(drop)
    }

    /// Returns the number of the new object.
    pub fn make(&self, input: Input) -> Result<u32, Status> {
        Ok(self.query::<QpNumber>(input, 0)?.get(QpNumber::QPN))
    }

    /// Returns the record at `offset` in the output.
    pub fn query<T: FromBytes>(&self, input: Input, offset: usize) -> Result<T, Status> {
        let output = self.command(&input, offset + size_of::<T>())?;
        Ok(T::read_from_prefix(&output[offset..]).unwrap().0)
    }

    /// Zeroed pages.
    pub fn allocate(&self, len: u64) -> u64 {
        HEAP + (self.allocated).replace(self.allocated.get() + len.next_multiple_of(4096))
    }

    /// All that has been allocated. The firmware's pages come first.
    pub fn heap(&self) -> std::ops::Range<u64> {
        HEAP..HEAP + self.allocated.get()
    }

    /// A contiguous buffer, and its pages.
    pub fn buffer(&self, len: u64) -> (u64, Vec<u64>) {
        let address = self.allocate(len);
        (address, (address..address + len).step_by(4096).collect())
    }

    /// Drains the EQ and arms it, as the interrupt handler does.
    pub fn eqes(&self) -> Vec<Eqe> {
        let mut eq = self.eq.as_ref().unwrap().borrow_mut();
        let eqes = std::iter::from_fn(|| eq.next(&self.ram).map(Eqe)).collect();
        self.doorbell(uar::EQ_ARM, &[u32::from(self.eqn) << 24 | eq.read]);
        eqes
    }

    pub fn events(&self) -> Vec<(EventType, u32)> {
        let of = |eqe: &Eqe| (eqe.get(Eqe::TYPE), eqe.get(Eqe::NUMBER));
        self.eqes().iter().map(of).collect()
    }

    pub fn interrupts(&self) -> Vec<Interrupt> {
        self.card(|card| std::iter::from_fn(|| card.pop_interrupt()).collect())
    }

    /// The names of the violations since the last call.
    pub fn violations(&self) -> Vec<&'static str> {
        self.card(|card| std::iter::from_fn(|| Some(card.pop_violation()?.name())).collect())
    }

    /// On Ethernet, the number that stands for its [`Station`].
    pub fn lid(&self) -> Lid {
        let node = 1 + u16::try_from(self.node).unwrap();
        match self.is_ethernet {
            true => Lid(Station::FIRST | node << 8 | u16::from(self.function.0)),
            false => Lid(node),
        }
    }

    /// An SMP of the driver's own, which skips the M_Key check. It returns the response's data.
    pub fn smp(&self, method: Method, attribute: u16, data: &SmpData) -> SmpData {
        let mut request = Mad::new(Class::SubnLidRouted, method, attribute, 0);
        request.put(Mad::DATA, data);
        let input = Input::of(Opcode::MadIfc, &MadIfcIn::default().with(MadIfcIn::PORT, 1));
        let input = input.op_mod(1).with(MadIfcIn::MAD, &request);
        let response: Mad = self.query(input, MadIfcOut::RESPONSE_MAD_PACKET).unwrap();
        assert_eq!(response.get(Mad::STATUS), crate::ib::mad::Status::Success);
        response.part(Mad::DATA)
    }

    /// Gives the port its LID too, and makes LID 1 its SM's.
    pub fn set_state(&self, state: PortState) {
        let info = PortInfo::default()
            .with(PortInfo::LID, self.lid())
            .with(PortInfo::MASTER_SM_LID, Lid(1))
            .with(PortInfo::GID_PREFIX, Gid::LINK_LOCAL_PREFIX)
            .with(PortInfo::PORT_STATE, state);
        self.smp(Method::Set, smp::PORT_INFO, &info.0);
    }

    /// Reads the GUID table, which tells the card that its port events are heard.
    pub fn answer_knock(&self) {
        self.smp(Method::Get, smp::GUID_INFO, &[0; _]);
    }

    /// QP0 or QP1, in RTS.
    pub fn special_qp(&self, service: ServiceType) -> Qp {
        let qp = Qp::new(self, service, |context| context.set(Qpc::Q_KEY, QP1_QKEY));
        qp.start();
        qp
    }
}
