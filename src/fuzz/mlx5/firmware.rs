//! The whole card: its commands, its start, its pages, its port, its registers and its config space.
//! Also what a user does to it meanwhile.

use clap::ValueEnum;

use super::Attacker;
use super::objects::PAGES;
use super::work::GROUP;
use crate::dma::Access;
use crate::fuzz::mads;
use crate::hca::{Dump, Event, Injection};
use crate::layout::{Code, Value};
use crate::testing::mlx5::*;

use {CommandEntry as E, Opcode as O};

/// Beyond all that the test driver allocates.
const SPARE_PAGES: u64 = Host::RAM - (1 << 20);

impl Attacker<'_> {
    /// Sometimes spoils the input, its entry or its chains. Returns the number in a good output.
    pub(super) fn give(&mut self, command: Input) -> Option<u32> {
        let mut command = self.own.sign(command);
        let (host, input) = (self.host, &mut self.input);
        let is_spoilt = input.one_in(16);
        if is_spoilt {
            input.scramble(&mut command.0);
            if input.one_in(4) {
                command.0.truncate(2 * usize::from(input.byte()));
            }
        }
        let room = if is_spoilt { input.length() } else { 0x110 };
        let (mut entry, mut slot) = (host.prepare(&command, room as usize), 0);
        if is_spoilt {
            let tail = entry.get(input.pick(&[E::IN_PTR, E::OUT_PTR])) + BlockTail::OFFSET;
            let link: BlockTail = input.mutate(host.ram.read_obj(tail).unwrap());
            host.ram.write(tail, &link.0).unwrap();
            (entry, slot) = (input.mutate(entry), input.below(32));
        }
        let done = host.post_command(slot, &entry);
        if done.get(E::OWN) || done.get(E::DELIVERY) != Delivery::Good {
            return None;
        }
        let opcode = entry.part::<InputHead>(E::IN).get(InputHead::OPCODE);
        match done.part::<OutputHead>(E::OUT).get(OutputHead::STATUS) {
            Status::Success => self.reached.extend(Code::of(opcode).name()),
            status => {
                self.reached.extend(Code::of(status).name());
                return None;
            }
        }
        Some(done.part::<QpNumber>(E::OUT).get(QpNumber::QPN))
    }

    pub(super) fn use_firmware(&mut self) {
        let (own, input) = (&*self.own, &mut self.input);
        let small = input.below(4);
        match input.below(12) {
            0..3 => {
                let opcode = Opcode::from_bits(input.pick(Opcode::NAMES).1);
                let number = input.pick(&[0, 1, own.qpn, own.cqn, own.keys[2] >> 8]);
                let mut command = Input::naming(opcode, number).op_mod(input.below(8).into());
                command.0.resize(0x1010, 0);
                input.scramble(&mut command.0[8..0x110]);
                self.give(command);
            }
            3..6 => {
                let count = input.pick(&[1, 8, 64]);
                self.manage_pages(small, count);
            }
            6 => self.restart(small),
            7 => {
                let what = input.pick(Dump::value_variants());
                self.host.card(|card| card.dump(what));
            }
            // A user's events are for the whole card.
            _ if self.host.function != Function::PF => {}
            _ => {
                let mut injection = Injection::new(input.pick(Event::value_variants()));
                injection.number = input.pick(&[own.qpn, own.cqn, own.xrc_srqn, 1]);
                injection.value = input.one_in(2).then(|| input.changed(0));
                self.host.card(|card| card.inject(&injection));
            }
        }
    }

    fn manage_pages(&mut self, op_mod: u8, count: u8) {
        let head = ManagePagesIn::default().with(ManagePagesIn::INPUT_NUM_ENTRIES, count.into());
        let first = SPARE_PAGES + 4096 * u64::from(self.input.below(4) * count);
        let first = self.input.vary(first);
        let pages = (0..count.into()).map(|page: u64| first.wrapping_add(4096 * page));
        let command = Input::of(O::ManagePages, &self.input.mutate(head)).op_mod(op_mod.into());
        self.give(command.list(ManagePagesIn::PAS, pages));
    }

    /// By a teardown of either kind, or as after a crash. The objects' numbers start again too.
    fn restart(&mut self, profile: u8) {
        let teardown = TeardownHcaIn::default().with(TeardownHcaIn::PROFILE, profile.into());
        self.give(Input::of(O::TeardownHca, &teardown));
        if self.input.one_in(2) {
            self.manage_pages(2, 8);
            self.give(Input::new(O::DisableHca));
        }
        if profile > 0 {
            self.host.give_queue();
        }
        self.give(Input::new(O::EnableHca));
        self.manage_pages(1, 8);
        let caps = HcaCap::default().with(HcaCap::LOG_MAX_QP, self.input.pick(&[18, 2, 0]));
        let caps = self.input.mutate(caps);
        self.give(Input::new(O::SetHcaCap).with(HcaCapBox::CAPABILITY, &caps));
        for opcode in [O::InitHca, O::AllocUar, O::AllocPd, O::AllocXrcd] {
            self.give(Input::new(opcode));
        }
        self.make_eq();
    }

    pub(super) fn use_port(&mut self) {
        let input = &mut self.input;
        let command = match input.below(8) {
            0..3 => {
                let head = MadIfcIn::default().with(MadIfcIn::PORT, 1);
                (Input::of(O::MadIfc, &head).op_mod(input.below(2).into()))
                    .with(MadIfcIn::MAD, &mads::for_agent(input, self.host.lid()))
            }
            3 => {
                let id = [
                    register::PCAP,
                    register::NODE_DESC,
                    register::HOST_ENDIANNESS,
                    register::MCAM,
                    register::MCQS,
                    register::MCQI,
                    register::PMTU,
                    register::PTYS,
                    register::PAOS,
                    register::PFCC,
                    register::PPCNT,
                    register::PVLC,
                    register::PMLP,
                    register::MCIA,
                ];
                let head = AccessRegisterIn::default()
                    .with(AccessRegisterIn::REGISTER_ID, input.pick(&id));
                let mut data = [0; 0x100];
                data[1] = 1;
                input.scramble(&mut data[..0x48]);
                (Input::of(O::AccessReg, &head).op_mod(input.below(2).into()))
                    .with(AccessRegisterIn::REGISTER_DATA, &data)
            }
            _ => {
                let opcode = input.pick(&[O::AttachToMcg, O::AttachToMcg, O::DetachFromMcg]);
                let mgid = [GROUP.prefix, input.vary(GROUP.guid)];
                Input::naming(opcode, self.own.qpn).list(McgIn::MULTICAST_GID, mgid)
            }
        };
        self.give(command);
    }

    pub(super) fn use_bus(&mut self) {
        let (own, input, function) = (&*self.own, &mut self.input, self.host.function);
        let mut bytes = input.any::<u64>().to_be_bytes();
        let bytes = &mut bytes[..input.pick(&[4, 1, 2, 8])];
        // Command, power, VPD, FLR and MSI-X.
        let config = input.pick(&[0x04, 0x44, 0x4a, 0x68, 0x9e, 0xffe]);
        let offset = input.pick(&[
            init_seg::FW_REV,
            init_seg::CMDQ_ADDR_H,
            init_seg::CMDQ_ADDR_L_SZ,
            init_seg::CMD_DBELL,
            init_seg::HEALTH + 0x38,
            init_seg::INTERNAL_TIMER_H,
            init_seg::HEALTH_COUNTER,
        ]);
        let (config, bar, offset) = (input.vary(config), input.vary(0), input.vary(offset));
        self.host.card(|card| match input.below(16) {
            0..2 => card.config_read(function, config, bytes),
            2..4 => card.config_write(function, config, bytes),
            4..9 => card.bar_read(function, bar, offset, bytes),
            9..12 => card.bar_write(function, bar, offset, bytes),
            12..15 => {
                if card.iommu(function).is_none() {
                    card.switch_iommu(function, true);
                    let both = Access::Read as u8 | Access::Write as u8;
                    (card.iommu(function).unwrap()).map(0..=Host::RAM - 1, 0, both);
                }
                let page = own.page(input.below(PAGES).into());
                (card.iommu(function).unwrap()).map(
                    page..=page + 4095,
                    input.vary(page),
                    input.below(4),
                );
            }
            _ => card.reset_function(function),
        });
    }
}
