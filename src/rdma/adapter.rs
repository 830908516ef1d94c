//! The seam: what a family of cards must supply. Where cards differ only in encoding, they
//! exchange plain data with this module, such as [`QpAttrs`] and [`Completion`].

use serde_json::Value;

use super::{
    Arm, AsyncEvent, Card, Completion, Core, CqEntry, DENIED, DcPeer, Denied, Destination, Dump,
    Endpoint, EqEntry, EqId, Keys, Loopback, Member, Memory, OwnWqe, PageFault, Path, QpAttrs,
    QpEvent, Rendezvous, Ring, SendCursor, SendHead, SendWork, Sender, TagCompletion, Transfer,
    Uar, Violation, Wqe,
};
use crate::dma::DmaSpace;
use crate::hook::ObjectKind;
use crate::hook::{Event, Subject, Vocabulary};
use crate::ib::{Cqn, Eth, Gid, Headers, LinkRate, Mtu, Operation, Qpn, Syndrome};
use crate::layout::Code;
use crate::packet::Packet;
use crate::pci::{Function, Geometry};
use crate::port::Settings;

/// A card's part in moving data. `Self` is the state of its firmware, which [`Core`] holds.
pub trait Adapter: Sized {
    type Keys: Keys;
    /// Who is attached to which multicast group.
    type Steering: Default;
    /// What the card keeps with each QP, CQ and SRQ, beyond their attributes.
    type Qp;
    type Cq;
    type Srq;
    type Cqe: CqEntry;
    type Eqe: EqEntry;
    /// A work request that sends nothing, such as a change to a key. It may borrow from its WQE.
    type Local<'a>;
    /// A command, or its reply, while a hook keeps it waiting.
    type Command: Clone;

    const VOCABULARY: &'static Vocabulary;
    /// Of a large send's data.
    const LOG_MAX_LSO: u8;

    /// The longest message that a responder takes.
    fn log_max_message(&self) -> u8;

    /// Whether the driver has posted send WQE `index`, which is at `address` in `space`.
    fn is_posted(
        qp: &mut Self::Qp,
        sq: &Ring<Self::Keys>,
        index: u32,
        space: &DmaSpace,
        address: u64,
    ) -> Result<bool, Violation>;

    /// Looks for more WQEs than the send queue has room for, when its doorbell rings.
    fn check_posts(
        qp: &Endpoint<Self>,
        sq: &mut Ring<Self::Keys>,
        memory: &Memory<Self::Keys>,
        at: &SendCursor,
    ) -> Option<Violation>;

    /// Looks at what lies ahead in a send queue that has just been found empty.
    #[inline(always)]
    fn check_unposted(
        _qp: &Endpoint<Self>,
        _sq: &mut Ring<Self::Keys>,
        _memory: &Memory<Self::Keys>,
        _at: &SendCursor,
    ) -> Option<Violation> {
        None
    }

    /// Looks for mistakes in a WQE that the card can carry out all the same.
    #[inline(always)]
    fn check_wqe(_qp: &Endpoint<Self>, _wqe: &Wqe, _work: &SendWork<Self>) -> Option<Violation> {
        None
    }

    /// Reads the control segment that starts every send WQE.
    fn head(control: &[u8; 16]) -> SendHead;

    /// The transport checks the length. Whether the opcode suits the QP is checked here.
    fn decode<'a>(
        core: &Core<Self>,
        qp: &Endpoint<Self>,
        wqe: &Wqe<'a>,
    ) -> Result<SendWork<'a, Self>, Syndrome>;

    /// Whether this is an RDMA write with no immediate data, whose next segment is its remote
    /// address. Only such writes go in batches.
    fn is_plain_write(qp: &Self::Qp, head: &SendHead) -> bool;

    /// Runs when every earlier WQE of the QP is complete.
    fn run_local(
        core: &mut Core<Self>,
        qp: &mut Endpoint<Self>,
        work: &Self::Local<'_>,
    ) -> Result<(), Syndrome>;

    /// Fills in packet `number` of a WQE that [`Self::decode`] has called
    /// [`Op::Prebuilt`](super::Op::Prebuilt).
    fn build_packet(
        _core: &mut Core<Self>,
        _qp: &Endpoint<Self>,
        _wqe: &Wqe,
        _work: &SendWork<Self>,
        _number: u32,
        _packet: &mut Packet,
    ) -> Result<Loopback, Syndrome> {
        Err(Syndrome::LocalQpOperation)
    }

    /// Adds a send WQE's leading segments to what hooks see. `work` is `None` if it did not decode.
    fn show_send(subject: &mut Subject, wqe: &Wqe, work: Option<&SendWork<Self>>);

    fn encode(
        core: &Core<Self>,
        qp: &Endpoint<Self>,
        cqn: Cqn,
        completion: &Completion,
    ) -> Self::Cqe;

    /// What the second word of a CQ's doorbell record asks for. The consumer index is in its low bits.
    fn arm_of(request: u32) -> Arm;

    /// Encodes an event, and passes it to [`eq::post`](super::eq::post) for each EQ that is to get it.
    fn raise(core: &mut Core<Self>, event: AsyncEvent);

    /// For a card that tells each function of its own QPs.
    fn raise_on_qp(core: &mut Core<Self>, qp: &Endpoint<Self>, event: QpEvent) {
        Self::raise(core, AsyncEvent::Qp(qp.qpn, event));
    }

    /// The function whose driver waits for a command.
    fn commander(_command: &Self::Command) -> Function {
        Function::PF
    }

    /// Sees each event that the hooks have let through, just before it goes into its EQ.
    fn before_event(core: &mut Core<Self>, eq: EqId, eqe: &Self::Eqe);

    /// The driver has read every event of this EQ.
    fn on_eq_emptied(core: &mut Core<Self>, eq: EqId);

    /// The timer of a [`Sleeper::Adapter`](super::Sleeper::Adapter) is due.
    fn wake(core: &mut Core<Self>, number: u8);

    /// `qp` is `None` for what no one QP has caused.
    fn count(&mut self, qp: Option<&Self::Qp>, counter: Counter);

    /// Counts a packet that has passed the checks on its way to a QP.
    fn count_received(&mut self, _qp: &Self::Qp, _packet: &Packet) {}

    /// Counts the requests that a responder has carried out or refused for good. Repeats are left out.
    fn count_requests(&mut self, _qp: &Self::Qp, _operation: &Operation, _requests: u32) {}

    fn alternate_path(qp: &Self::Qp) -> Path;

    /// Makes the alternate path the primary one in the stored context. Returns the new attributes.
    fn migrate(qp: &mut Self::Qp, old: &QpAttrs) -> QpAttrs;

    /// The QP's function has been reset. It stays in error, with no queues, until it is freed.
    fn stop(_qp: &mut Self::Qp) {}

    /// The QP that stands for QP0 or QP1 on a port.
    fn special_qp(&self, number: u8, port: u8) -> Option<Qpn>;

    /// The one that is to get a packet from an InfiniBand cable, on a card whose functions each have their own.
    #[inline(always)]
    fn special_qp_for(&self, number: u8, port: u8, _headers: &Headers) -> Option<Qpn> {
        self.special_qp(number, port)
    }

    /// No QP is there twice for one port.
    fn members(steering: &Self::Steering, mgid: Gid) -> &[Member];

    /// The card's own say on a packet that names one of its QPs.
    fn admits(&self, qp: &Self::Qp, port: u8, headers: &Headers) -> bool;

    /// The card's own say on a packet that a QP has made. It may edit the headers.
    fn route(&mut self, _qp: &Endpoint<Self>, _packet: &mut Packet) -> Route {
        Route::Infiniband
    }

    /// Takes a packet that [`Self::route`] has claimed. Returns whether it also leaves by the cable.
    fn divert(
        _card: &mut Card<Self>,
        _from: Sender,
        _loopback: Loopback,
        _packet: &mut Packet,
    ) -> bool {
        false
    }

    // These are for what only some cards have. The transport comes here only for a key, a QP or an
    // SRQ that the card has made to need it.

    /// The memory on the card that keys can name, at [`OWN_MEMORY`](crate::dma::OWN_MEMORY).
    fn own_memory(&self) -> Option<&DmaSpace> {
        None
    }

    /// Asks the driver for pages. It answers by [`Qp::resume`](super::Qp::resume).
    fn raise_page_fault(_core: &mut Core<Self>, _qp: &Endpoint<Self>, _fault: &PageFault) {}

    /// Appends what a signature key sends for a range.
    fn read_signed(
        _core: &mut Core<Self>,
        _qp: &mut Endpoint<Self>,
        _transfer: &Transfer,
        _wire: &mut Vec<u8>,
    ) -> Result<(), Denied> {
        Err(DENIED)
    }

    /// Takes what has come for a range of a signature key.
    fn write_signed(
        _core: &mut Core<Self>,
        _qp: &mut Endpoint<Self>,
        _transfer: &Transfer,
        _wire: &mut [u8],
    ) -> Result<(), Denied> {
        Err(DENIED)
    }

    /// Whom a DC initiator's WQE is for.
    fn dc_peer(_qp: &Endpoint<Self>, _wqe: &Wqe) -> Option<DcPeer> {
        None
    }

    fn on_target_drained(_core: &mut Core<Self>, _qp: &Endpoint<Self>) {}

    fn encode_tagged(
        _core: &Core<Self>,
        _qp: &Endpoint<Self>,
        _completion: &TagCompletion,
    ) -> Option<Self::Cqe> {
        None
    }

    /// The read that fetches the data of a rendezvous, and the fenced send that ends it. Both are signalled.
    fn encode_rendezvous(_rendezvous: &Rendezvous) -> Option<[OwnWqe; 2]> {
        None
    }

    // The rest is called only for a port whose link is Ethernet.

    /// Takes a packet from the cable.
    fn receive_ethernet(_card: &mut Card<Self>, _port: u8, _eth: &Eth, _packet: &Packet) {}

    /// The MAC header and the source GID of a RoCE packet: for a datagram, or else for the QP's peer.
    fn roce_source(&self, _qp: &Endpoint<Self>, _to: Option<&Destination>) -> Option<(Eth, Gid)> {
        None
    }

    fn roce_mtu(&self, _qp: &Endpoint<Self>) -> Mtu {
        Mtu::MIN
    }
}

/// A card's registers and commands.
pub trait Firmware: Adapter {
    const HARDWARE: Hardware;

    /// The firmware's state once it has restarted.
    fn after_reset(&self) -> Self;

    /// The same once it has died, when its registers may keep what the driver last wrote.
    fn after_halt(&self) -> Self {
        self.after_reset()
    }

    /// The function exists and has this BAR, and the card is on the bus.
    fn bar_read(card: &mut Card<Self>, function: Function, bar: u8, offset: u64, data: &mut [u8]);

    fn bar_write(card: &mut Card<Self>, function: Function, bar: u8, offset: u64, data: &[u8]);

    /// The UAR whose page has this offset, if no doorbells but those of QPs and CQs are rung there.
    fn pollable_uar(core: &Core<Self>, function: Function, bar: u8, offset: u64) -> Option<Uar>;

    /// Runs a command that a hook had kept waiting.
    fn run_command(card: &mut Card<Self>, command: Self::Command);

    /// Tells the driver of a reply that a hook had kept waiting.
    fn complete_command(card: &mut Card<Self>, reply: Self::Command);

    /// The opcode and modifier of each command that the driver has posted, and has no answer to.
    fn open_commands(card: &Card<Self>) -> Vec<(Code, u32)>;

    /// Raises the events for what has changed of a port since `old`.
    fn report_settings(core: &mut Core<Self>, port: u8, old: &Settings, reregister: bool);

    /// Makes one of its vocabulary's `own_events` happen.
    fn inject(_core: &mut Core<Self>, _event: Event, _value: Option<u64>) {}

    /// A VF's QPs and EQs have been stopped: by its reset, or else because the PF has turned it off.
    fn on_vf_stopped(_card: &mut Card<Self>, _vf: Function, _is_reset: bool) {}

    /// A frame with a bad FCS has come to an Ethernet port.
    fn count_corrupt_frame(&mut self, _port: u8) {}

    /// How many objects there are of each kind.
    fn census(card: &Card<Self>) -> Vec<(ObjectKind, usize)>;

    /// The rows of a table. [`dump`](super::dump) makes those that all cards share.
    fn dump(card: &Card<Self>, what: Dump) -> Vec<Value>;

    /// How long a table is, if the guest can make it long. It must cost far less than the rows.
    fn dump_len(card: &Card<Self>, what: Dump) -> usize;
}

/// What is the same in every card of a family.
pub struct Hardware {
    pub geometry: &'static Geometry,
    /// Offsets in a doorbell page. A QP's or a CQ's doorbell leaves one of these words other than 0.
    pub doorbell_words: &'static [u16],
    /// The fastest that an InfiniBand link runs.
    pub rate: LinkRate,
    /// The size of a port's GUID table.
    pub guids: u8,
    /// As PortInfo codes it.
    pub vl_cap: u8,
    /// Whether the card sends its traps to the SM itself, or leaves that to its driver.
    pub sends_traps: bool,
}

/// What becomes of a packet that a QP has made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// By its LID: out of the port, back into it, or both.
    Infiniband,
    /// To [`Adapter::divert`].
    Divert,
    Drop,
}

/// Something that a card may count for its driver to read.
#[derive(Clone, Copy)]
pub enum Counter {
    SendFailed(Syndrome),
    ReceiveFailed(Syndrome),
    RequesterRnr,
    /// A NAK for a sequence error has come.
    RequesterOutOfSequence,
    /// A response has passed over a read or an atomic that has none yet.
    RequesterImpliedNak,
    RequesterTimeout,
    ResponderRnr,
    /// Once for a gap, however many packets come behind it.
    ResponderOutOfSequence,
    /// So many packets have come again.
    ResponderDuplicates(u32),
    ResponderInvalidRequest,
    ResponderAccess,
    /// No receive was posted for it.
    DatagramDropped,
    CqOverrun,
}

impl Counter {
    /// What to add to the card's counter.
    pub fn amount(self) -> u32 {
        match self {
            Self::ResponderDuplicates(packets) => packets,
            _ => 1,
        }
    }
}
