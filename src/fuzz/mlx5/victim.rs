//! The guest that must come to no harm. It opens one region, and keeps four others closed.

use super::objects::Objects;
use super::work::request;
use super::{Choices, DC_KEY, MEMORY, activate};
use crate::dma::DmaSpace;
use crate::fuzz::Reached;
use crate::fuzz::ram::WatchedRam;
use crate::fuzz::victim::SECRET;
use crate::layout::Code;
use crate::testing::mlx5::*;
use crate::testing::verbs::{Settings, Wr};

/// So that no honest queue overflows, however little the other end answers.
const MOST_POSTS: u32 = 40;

pub struct Victim {
    host: Host,
    ram: WatchedRam,
    open: Region,
    /// The keys that it does not give out. The last allows reads.
    closed: [u32; 4],
    xrcd: u32,
}

impl Victim {
    pub fn new(probe: impl FnOnce(DmaSpace) -> Host) -> Self {
        let mut ram = WatchedRam::new(Host::RAM);
        let host = probe(ram.space.clone());
        // So far there are only the firmware's pages, the EQ and QP0.
        ram.open(host.heap());
        let [xrcd, other_pd] = [Opcode::AllocXrcd, Opcode::AllocPd]
            .map(|opcode| host.make(Input::new(opcode)).unwrap());
        // A peer could rightly end a key's use otherwise.
        let all = (host.mkc(AccessMode::Pages, MEMORY.into())).with(Mkc::EN_RINVAL, false);
        let readable = all.with(Mkc::RW, false).with(Mkc::A, false);
        let register = |context| {
            let region = host.unregistered(MEMORY.into());
            let key = host.create_mkey(context, &region.pages).unwrap();
            Region { key, ..region }
        };
        let open = register(all);
        open.write(MEMORY.into(), &SECRET.repeat(2));
        ram.open_region(&open, MEMORY.into());
        let closed = [
            readable.with(Mkc::RR, false),
            all.with(Mkc::PD, other_pd),
            all.with(Mkc::FREE, true),
            readable,
        ]
        .map(register);
        (closed[..3].iter()).for_each(|region| region.write(0, &SECRET.repeat(16)));
        ram.keep();
        Self {
            closed: closed.map(|region| region.key),
            host,
            ram,
            open,
            xrcd,
        }
    }

    /// Lets its own driver work. What that allocates is queues, which the card may write.
    pub fn act<T>(&mut self, work: impl FnOnce(&Host) -> T) -> T {
        self.ram.check();
        let start = self.host.heap().end;
        let result = work(&self.host);
        self.ram.open(start..self.host.heap().end);
        self.ram.keep();
        result
    }

    /// A QP in Init.
    pub fn peer(&mut self, input: &mut Choices) -> Peer {
        use ServiceType as S;
        let service = input.pick(&[S::Rc, S::Rc, S::Rc, S::Uc, S::Ud, S::Xrc, S::Dci]);
        let retries = input.pick(&[7, 1, 0]);
        let settings = Settings {
            mtu: Mtu::from_code(input.pick(&[3, 1, 5])).unwrap(),
            psn: input.pick(&[Psn::default(), Psn::default().previous()]),
            ack_timeout: input.pick(&[Settings::TIMEOUT, 8, 0]),
            retry: retries,
            rnr_retry: retries,
            ..Settings::new(Transport::Rc)
        };
        let (region, xrcd) = (self.open.clone(), self.xrcd);
        self.act(|host| {
            let shared = matches!(service, S::Xrc | S::Dci).then(|| {
                let cq = Cq::new(host, 6, unchanged);
                let mut srq = match service {
                    S::Xrc => Srq::xrc(host, xrcd, cq.cqn, 0),
                    _ => Srq::plain(host),
                };
                (0..12).for_each(|_| _ = srq.receive(region.sge(0, MEMORY)));
                let target = Input::new(Opcode::CreateDct)
                    .with(DctBox::DCT_CONTEXT_ENTRY, &srq.dctc(cq.cqn, DC_KEY));
                (
                    if service == S::Xrc {
                        srq.srqn
                    } else {
                        host.make(target).unwrap()
                    },
                    cq,
                )
            });
            let qp = Qp::with_settings(host, service, &settings, |context| {
                context.set(Qpc::LOG_SQ_SIZE, 7);
                if shared.is_some() {
                    context.set(Qpc::RQ_TYPE, ReceiveType::Shared);
                    context.set(Qpc::XRCD, xrcd);
                }
            });
            Peer {
                qp,
                region,
                shared,
                sends: 0,
                receives: 0,
            }
        })
    }

    /// Mostly its open region.
    pub fn aim(&self, input: &mut Choices) -> Sge {
        let key = match input.one_in(12) {
            true => input.pick(&self.closed),
            false => self.open.key,
        };
        self.open.sge(0, 0).with(Sge::LKEY, key)
    }

    /// `guest` has the attacker's card now.
    pub fn assert_serves_a_new_guest(mut self, guest: Host) {
        let mut near = self.peer(&mut Choices::default()).qp;
        let mut far = Qp::new(&guest, ServiceType::Rc, unchanged);
        self.act(|host| {
            activate([&guest, host]);
            near.connect(guest.lid(), far.qpn);
        });
        far.connect(self.host.lid(), near.qpn);
        let (own, other) = (self.open.sge(0, 2000), guest.register(2000).sge(0, 2000));
        let outcomes = [
            near.perform((&Wr::write(own, other)).into()),
            far.perform((&Wr::write(other, own)).into()),
        ];
        assert_eq!(outcomes, [OK; 2], "an honest pair cannot talk");
        self.ram.check();
        for host in [&self.host, &guest] {
            assert_eq!(host.violations(), [""; 0], "node {} is blamed", host.node);
        }
    }
}

/// An honest QP of the victim's.
pub struct Peer {
    pub qp: Qp,
    region: Region,
    /// The XRC SRQ or the DC target that receives in its place.
    shared: Option<(u32, Cq)>,
    sends: u32,
    receives: u32,
}

impl Peer {
    pub fn srqn(&self) -> u32 {
        self.shared.as_ref().map_or(0, |&(srqn, _)| srqn)
    }

    pub fn expect(&mut self, input: &mut Choices) {
        let len = input.pick(&[MEMORY, MEMORY, 2000, 60]);
        if self.shared.is_none() && self.receives < MOST_POSTS {
            self.receives += 1;
            // It ends where the region does, so that a byte too many is seen.
            let (start, region) = (u64::from(MEMORY - len), &self.region);
            (self.qp).receive(&[region.sge(start, 50), region.sge(start + 50, len - 50)]);
        }
    }

    pub fn post(&mut self, input: &mut Choices, target: Sge, (lid, attacker): (Lid, &Objects)) {
        if self.sends < MOST_POSTS {
            self.sends += 1;
            let service = self.qp.context.get(Qpc::ST);
            let far = (lid, attacker.qpn, attacker.receiver(service));
            // What it sends starts with a tag, and perhaps asks for a rendezvous.
            let fetch = u64::from(self.region.key) << 32 | u64::from(input.length());
            let header = [u64::from(input.below(4)) << 56, 0, Region::START, fetch];
            self.region
                .write(0, header.map(u64::to_be_bytes).as_flattened());
            let wqe = request(input, service, self.region.sge(0, 0), target, far);
            self.qp.queue(wqe);
            self.qp.ring();
        }
    }

    /// Notes whether anything has arrived.
    pub fn tally(&mut self, reached: &mut Reached) {
        let mut received = self.qp.receive_cq.outcomes();
        received.extend(self.shared.iter_mut().flat_map(|(_, cq)| cq.outcomes()));
        if received.contains(&OK) {
            reached.extend(Code::of(self.qp.context.get(Qpc::ST)).name());
        }
    }
}
