//! Plays QEMU's `vhost-user-pcidev`, as `docs/frontend.md` describes it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use nix::sys::memfd::{MFdFlags, memfd_create};
use vhost::vhost_user::message::VhostUserHeaderFlag;
use vhost::vhost_user::{Frontend, VhostUserFrontend, VhostUserProtocolFeatures};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

pub const CFG_READ: u8 = 1;
pub const CFG_WRITE: u8 = 2;
pub const MMIO_READ: u8 = 3;
pub const MMIO_WRITE: u8 = 4;
pub const RESET: u8 = 0x80;

pub const COMMANDS: usize = 0;
pub const INTERRUPTS: usize = 1;

pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;

/// The name of the memfds, by which a test finds their mappings.
pub const MEMFD: &str = "test-guest";
pub const QUEUE_SIZE: u16 = 1024;
const SLOTS: u16 = QUEUE_SIZE / 2;

// The private region holds a page-aligned block like this for each queue.
const DESC: u64 = 1 << 63;
const AVAIL: u64 = DESC + 0x4000;
const USED: u64 = DESC + 0x5000;
pub const BUFFERS: u64 = DESC + 0x8000;
const BLOCK: u64 = 0x10000;

pub type Message = [u64; 3];

pub fn message(op: u8, size: u32, address: u64, data: u64) -> Message {
    [u64::from(op) | u64::from(size) << 32, address, data]
}

/// The backend closed the connection.
#[derive(Debug, PartialEq)]
pub struct HungUp;

pub struct Qemu {
    frontend: Frontend,
    memory: GuestMemoryMmap,
    kick: EventFd,
    call: EventFd,
    offered: u16,
}

impl Qemu {
    pub fn connect(socket: &Path) -> Result<Self, HungUp> {
        let mut frontend = Frontend::from_stream(UnixStream::connect(socket).unwrap(), 2);
        let features = frontend.get_features().map_err(|_| HungUp)?;
        assert_eq!(features, 1 << 23 | 1 << 30 | 1 << 32);
        frontend.get_protocol_features().unwrap();
        frontend
            .set_protocol_features(VhostUserProtocolFeatures::REPLY_ACK)
            .unwrap();
        frontend.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        frontend.set_owner().unwrap();
        frontend.set_features(features).unwrap();

        let regions = [0, DESC].map(|start| {
            let file = File::from(memfd_create(MEMFD, MFdFlags::MFD_CLOEXEC).unwrap());
            file.set_len(2 * BLOCK).unwrap();
            (GuestAddress(start), 0x20000, Some(FileOffset::new(file, 0)))
        });
        let mut qemu = Self {
            frontend,
            memory: GuestMemoryMmap::from_ranges_with_files(regions).unwrap(),
            kick: eventfd(),
            call: eventfd(),
            offered: 0,
        };
        qemu.send_memory_table();
        qemu.start_queue(INTERRUPTS, 0, &eventfd(), &eventfd());
        qemu.start_commands(0);
        Ok(qemu)
    }

    pub fn send_memory_table(&self) {
        let describe = |region| VhostUserMemoryRegionInfo::from_guest_region(region).unwrap();
        let table: Vec<_> = self.memory.iter().map(describe).collect();
        self.frontend.set_mem_table(&table).unwrap();
    }

    pub fn start_commands(&mut self, base: u16) {
        let (kick, call) = (
            self.kick.try_clone().unwrap(),
            self.call.try_clone().unwrap(),
        );
        self.start_queue(COMMANDS, base, &kick, &call);
    }

    /// Returns where the backend stopped.
    pub fn stop_queue(&self, index: usize) -> u16 {
        self.frontend
            .get_vring_base(index)
            .unwrap()
            .try_into()
            .unwrap()
    }

    fn start_queue(&mut self, index: usize, base: u16, kick: &EventFd, call: &EventFd) {
        let host = |address| {
            let address = GuestAddress(address + BLOCK * index as u64);
            self.memory.get_host_address(address).unwrap() as u64
        };
        let config = VringConfigData {
            queue_max_size: QUEUE_SIZE,
            queue_size: QUEUE_SIZE,
            desc_table_addr: host(DESC),
            avail_ring_addr: host(AVAIL),
            used_ring_addr: host(USED),
            ..Default::default()
        };
        self.frontend.set_vring_num(index, QUEUE_SIZE).unwrap();
        self.frontend.set_vring_base(index, base).unwrap();
        self.frontend.set_vring_addr(index, &config).unwrap();
        self.frontend.set_vring_call(index, call).unwrap();
        self.frontend.set_vring_kick(index, kick).unwrap();
        self.frontend.set_vring_enable(index, true).unwrap();
    }

    pub fn write(&self, address: u64, message: Message) {
        self.memory
            .write_obj(message, GuestAddress(address))
            .unwrap();
    }

    /// Offers a chain of the given descriptors, placed from index `head` on.
    pub fn offer(&mut self, head: u16, chain: &[Descriptor]) {
        for (index, descriptor) in (u64::from(head)..).zip(chain) {
            self.memory
                .write_obj(*descriptor, GuestAddress(DESC + 16 * index))
                .unwrap();
        }
        let entry = AVAIL + 4 + 2 * u64::from(self.offered % QUEUE_SIZE);
        self.memory.write_obj(head, GuestAddress(entry)).unwrap();
        self.publish(1);
    }

    /// Moves the available index, and kicks unless the backend has asked not to be.
    pub fn publish(&mut self, count: u16) {
        self.offered = self.offered.wrapping_add(count);
        self.memory
            .store(self.offered, GuestAddress(AVAIL + 2), Ordering::Release)
            .unwrap();
        fence(Ordering::SeqCst);
        if self.load(USED) & 1 == 0 {
            self.kick.write(1).unwrap();
        }
    }

    fn load(&self, address: u64) -> u16 {
        self.memory
            .load(GuestAddress(address), Ordering::Acquire)
            .unwrap()
    }

    /// Waits until the backend has done everything offered.
    pub fn wait(&self) -> Result<(), HungUp> {
        const SOCKET: u64 = 1;
        const LOST_WAKE_UP_MS: i32 = 60_000;
        let epoll = Epoll::new().unwrap();
        for (fd, token) in [
            (self.call.as_raw_fd(), 0),
            (self.frontend.as_raw_fd(), SOCKET),
        ] {
            epoll
                .ctl(
                    ControlOperation::Add,
                    fd,
                    EpollEvent::new(EventSet::IN, token),
                )
                .unwrap();
        }
        while self.load(USED + 2) != self.offered {
            let mut event = [EpollEvent::default()];
            assert_eq!(
                epoll.wait(LOST_WAKE_UP_MS, &mut event).unwrap(),
                1,
                "the backend is silent"
            );
            if event[0].data() == SOCKET {
                return Err(HungUp);
            }
            self.call.read().unwrap();
        }
        Ok(())
    }

    /// Returns where the answer goes.
    fn submit(&mut self, message: Message, flags: u16) -> u64 {
        if self.offered.wrapping_sub(self.load(USED + 2)) == SLOTS {
            self.wait().unwrap();
        }
        let head = self.offered % SLOTS * 2;
        let buffer = BUFFERS + 24 * u64::from(head);
        self.write(buffer, message);
        let chain = [
            Descriptor::new(buffer, 24, flags, head + 1),
            Descriptor::new(buffer + 24, 8, WRITE, 0),
        ];
        self.offer(head, &chain);
        buffer + 24
    }

    pub fn post(&mut self, message: Message) {
        self.submit(message, 0);
    }

    pub fn call(&mut self, message: Message) -> Result<u64, HungUp> {
        let answer = self.submit(message, NEXT);
        self.wait()?;
        Ok(self.memory.read_obj(GuestAddress(answer)).unwrap())
    }
}

fn eventfd() -> EventFd {
    EventFd::new(EFD_NONBLOCK).unwrap()
}
