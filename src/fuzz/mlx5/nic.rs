//! The attacker's SQs, RQs, flow tables and vports.

use super::Attacker;
use super::objects::{LOG_QUEUE, RECORDS, RQ, SQ, SRQ};
use crate::fuzz::frames::{self, Frame};
use crate::testing::mlx5::*;

use {DestinationType as D, Opcode as O, TableType as T};

/// The numbers that the card last gave. Its SQ takes the place of its QP.
#[derive(Default)]
pub struct NicObjects {
    domain: u32,
    tis: u32,
    sqn: u32,
    rqn: u32,
    rqt: u32,
    tir: u32,
    counter: u32,
    header: u32,
    /// Each with its latest group.
    tables: Vec<(FlowTable, u32)>,
}

impl Attacker<'_> {
    /// `neighbour` is the victim's.
    pub(super) fn use_nic(&mut self, neighbour: &mut Raw) {
        match self.input.below(16) {
            _ if self.own.nic.sqn != self.own.qpn || self.own.nic.tables.is_empty() => self.open(),
            0..4 => self.post_frame(neighbour.queues.host.station().mac),
            4..7 => {
                self.post_receive();
                let frame = frames::ethernet(&mut self.input, self.host.station().mac);
                let wqe = Wqe::frame(WqeOpcode::Send, EthSegment::default(), &[]);
                neighbour
                    .queues
                    .queue(wqe.and(&neighbour.stage(&frame.bytes)));
                neighbour.queues.ring();
            }
            7 => self.make_table(),
            8..11 => self.change_flows(),
            11 | 12 => self.change_nic(),
            13 | 14 => self.change_vport(),
            _ => self.open(),
        }
    }

    /// All that a frame needs, in both directions.
    fn open(&mut self) {
        self.make_cq();
        self.own.nic.domain = self.give(Input::new(O::AllocTransportDomain)).unwrap_or(0);
        let tis = Tisc::default().with(Tisc::TRANSPORT_DOMAIN, self.own.nic.domain);
        self.own.nic.tis = self
            .give(Input::new(O::CreateTis).with(NicBox::CTX, &tis))
            .unwrap_or(0);
        (self.own.sends, self.own.receives) = (0, 0);
        (self.host.ram.write(self.own.page(RECORDS), &[0; 32])).unwrap();
        let sqc = Sqc::default()
            .with(Sqc::CQN, self.own.cqn)
            .with(Sqc::REG_UMR, true);
        let sqc = sqc
            .with(Sqc::TIS_LST_SZ, 1)
            .with(Sqc::TIS_NUM_0, self.own.nic.tis);
        let sqc = self.input.mutate(sqc);
        self.own.qpn = self.make_queue([O::CreateSq, O::ModifySq], &sqc.0, WqType::Cyclic);
        self.own.nic.sqn = self.own.qpn;
        let rqc = self
            .input
            .mutate(Rqc::default().with(Rqc::CQN, self.own.cqn));
        let kind = self.input.pick(&[
            WqType::Cyclic,
            WqType::LinkedStriding,
            WqType::CyclicStriding,
        ]);
        self.own.nic.rqn = self.make_queue([O::CreateRq, O::ModifyRq], &rqc.0, kind);
        let rqns = [self.own.nic.rqn, self.input.vary(self.own.nic.rqn)];
        self.own.nic.rqt = self.give(Input::rqt(&rqns)).unwrap_or(0);
        let tir = self.tir();
        self.own.nic.tir = self
            .give(Input::new(O::CreateTir).with(NicBox::CTX, &tir))
            .unwrap_or(0);
        let table = self.create_table(T::NicRx, 0, &Match::default());
        let entry = FlowEntry::new(0).to(D::Tir, self.own.nic.tir);
        self.give(table.0.entry(table.1, &entry));
        self.give(table.0.command(O::SetFlowTableRoot));
    }

    fn make_queue(
        &mut self,
        [create, modify]: [Opcode; 2],
        context: &[u8; 0x30],
        kind: WqType,
    ) -> u32 {
        // An SRQ's WQEs start with a link, as a striding RQ's do.
        let first = match (create, kind) {
            (O::CreateSq, _) => SQ,
            (_, WqType::Cyclic) => RQ,
            _ => SRQ,
        };
        let wq = (Wq::default()
            .with(Wq::WQ_TYPE, kind)
            .with(Wq::PD, self.own.pd))
        .with(Wq::UAR_PAGE, self.own.uar)
        .with(Wq::DBR_ADDR, self.own.page(RECORDS))
        .with(Wq::LOG_WQ_STRIDE, 6)
        .with(Wq::LOG_WQ_SZ, LOG_QUEUE)
        .with(Wq::LOG_WQE_NUM_OF_STRIDES, 10)
        .with(Wq::LOG_WQE_STRIDE_SIZE, 3);
        let wq = self.input.mutate(wq);
        let number = self
            .give(Input::queue(
                create,
                context,
                &wq,
                self.own.pages_from(first),
            ))
            .unwrap_or(0);
        self.give(Input::queue_state(
            modify,
            number,
            [QueueState::Reset, QueueState::Ready],
        ));
        number
    }

    fn tir(&mut self) -> Tirc {
        let (own, input) = (&self.own.nic, &mut self.input);
        let mut context = (Tirc::default().with(Tirc::DISP_TYPE, input.below(2)))
            .with(Tirc::INLINE_RQN, own.rqn)
            .with(Tirc::INDIRECT_TABLE, own.rqt)
            .with(Tirc::TRANSPORT_DOMAIN, own.domain)
            .with(Tirc::SELF_LB_BLOCK, 3)
            .with(Tirc::RX_HASH_FN, HashFunction(input.below(3)));
        context.put(
            Tirc::RX_HASH_FIELD_SELECTOR_OUTER,
            &[input.byte() & 0xc0, 0, 0, !input.byte()],
        );
        input.mutate(context)
    }

    fn create_table(&mut self, kind: TableType, vport: u16, mask: &Match) -> (FlowTable, u32) {
        // Newer tables lead to older ones.
        let level = 200u8.wrapping_sub(self.own.nic.tables.len().to_le_bytes()[0]);
        let miss = self
            .own
            .nic
            .tables
            .last()
            .filter(|(last, _)| last.kind == kind)
            .map(|(last, _)| last.id);
        let mut table = FlowTable { kind, vport, id: 0 };
        let create = table.shape(O::CreateFlowTable, self.input.vary(level), miss);
        table.id = self.give(create).unwrap_or(0);
        let indices = 0..=self.input.vary(3);
        let made = (table, self.give(table.group(indices, mask)).unwrap_or(0));
        self.own.nic.tables.push(made);
        made
    }

    fn make_table(&mut self) {
        let kind = self.input.pick(&[
            T::NicRx,
            T::NicTx,
            T::Fdb,
            T::IngressAcl,
            T::EgressAcl,
            T::RdmaRx,
        ]);
        let (vport, mask) = (self.input.pick(&[0, 0, 0, 2, UPLINK]), self.fields());
        let (table, _) = self.create_table(kind, vport, &mask);
        self.give(table.command(O::SetFlowTableRoot));
    }

    fn fields(&mut self) -> Match {
        let none = Match::default();
        Match {
            outer: self.input.mutate(none.outer),
            misc: self.input.mutate(none.misc),
        }
    }

    fn change_flows(&mut self) {
        let (value, own, input) = (self.fields(), &self.own.nic, &mut self.input);
        let recent = &own.tables[own.tables.len().saturating_sub(3)..];
        let ((table, group), (other, _), index) = (
            input.pick(recent),
            input.pick(recent),
            input.below(3).into(),
        );
        let command = match input.below(12) {
            0..6 => {
                let entry = FlowEntry::new(index).on(value);
                let mut entry = match (input.below(4), table.kind) {
                    (0, _) => entry.to(D::Table, other.id),
                    (1 | 2, T::NicRx) => entry
                        .to(D::Tir, own.tir)
                        .to(D::Tir, input.vary(own.tir) & 0xff_ffff),
                    (1 | 2, T::Fdb) => entry.to(D::Vport, input.below(5).into()).to(D::Uplink, 0),
                    _ => entry.action(input.pick(&[
                        action::DROP,
                        action::ALLOW,
                        action::MODIFY_HEADER,
                    ])),
                };
                if input.one_in(3) {
                    entry = entry.counted(own.counter);
                }
                entry.context = input.mutate(
                    entry
                        .context
                        .with(FlowContext::MODIFY_HEADER_ID, own.header),
                );
                table.entry(group, &entry).op_mod(input.one_in(3).into())
            }
            6 => table.at_index(O::DeleteFlowTableEntry, index),
            7 => table.free_group(group),
            8 => table
                .command(input.pick(&[O::DestroyFlowTable, O::SetFlowTableRoot]))
                .op_mod(input.below(2).into()),
            9 => table.shape(O::ModifyFlowTable, 0, Some(other.id)),
            10 => {
                self.own.nic.counter = self.remake(
                    (O::DeallocFlowCounter, own.counter),
                    Input::new(O::AllocFlowCounter),
                );
                let query = QueryFlowCounterIn::default()
                    .with(QueryFlowCounterIn::FLOW_COUNTER_ID, self.own.nic.counter);
                Input::of(O::QueryFlowCounter, &self.input.mutate(query))
            }
            _ => {
                use {AllocModifyHeaderIn as I, SetAction as A};
                let head = I::default()
                    .with(I::TABLE_TYPE, T::IngressAcl)
                    .with(I::NUM_OF_ACTIONS, 1);
                let action = input.mutate(
                    A::default()
                        .with(A::ACTION_TYPE, A::SET)
                        .with(A::FIELD, A::REG_C_0),
                );
                let create = Input::of(O::AllocModifyHeaderContext, &input.mutate(head))
                    .with(I::ACTIONS, &action);
                self.own.nic.header =
                    self.remake((O::DeallocModifyHeaderContext, own.header), create);
                return;
            }
        };
        self.give(command);
    }

    fn change_nic(&mut self) {
        let (tir, own, input) = (self.tir(), &self.own.nic, &mut self.input);
        let (opcode, number) = input.pick(&[
            (O::ModifySq, own.sqn),
            (O::ModifyRq, own.rqn),
            (O::ModifyTir, own.tir),
            (O::ModifyTis, own.tis),
            (O::ModifyRqt, own.rqt),
            (O::QuerySq, own.sqn),
            (O::QueryRq, own.rqn),
            (O::QueryTir, own.tir),
            (O::QueryTis, own.tis),
            (O::DestroySq, own.sqn),
            (O::DestroyRq, own.rqn),
            (O::DestroyTir, own.tir),
            (O::DestroyTis, own.tis),
            (O::DestroyRqt, own.rqt),
            (O::DeallocTransportDomain, own.domain),
        ]);
        let (number, chosen) = (
            input.vary(number) & 0xff_ffff,
            input.pick(&[0, 1, 2, 4, 8, 16]),
        );
        let command = match opcode {
            O::ModifySq | O::ModifyRq => Input::queue_state(
                opcode,
                number,
                [1, 3].map(|state| QueueState(input.pick(&[state, state, 0, 1, 3]))),
            ),
            O::ModifyRqt => Input::rqt(&[own.rqn]).with(0, &Input::naming(opcode, number).0[..]),
            _ => Input::naming(opcode, number).with(NicBox::CTX, &[tir.0; 2]),
        };
        self.give(command.list(0x10, [chosen]));
    }

    fn change_vport(&mut self) {
        use NicVportContext as C;
        let (input, station) = (&mut self.input, self.host.station());
        let command = match input.below(8) {
            0 => Input::macs(&[station.mac]),
            1 => Input::vport(
                NicVportSelect::MTU,
                &input.mutate(C::default().with(C::MTU, 9000)),
            )
            .with(
                ModifyNicVportIn::FIELD_SELECT,
                &input.mutate(NicVportSelect::default().with(NicVportSelect::MTU, true)),
            ),
            2 => Input::roce_address(input.vary(0), &input.mutate(station.address(2))),
            3 => Input::vport_state(1, AdminState(input.below(4))),
            4 => Input::new(O::ModifyEswVportContext)
                .with(15, &input.byte())
                .with(EswVportBox::ESW_VPORT_CONTEXT, &input.any::<u64>())
                .with(0x1f, &0u8),
            5 => Input::of(
                input.pick(&[O::EnableHca, O::DisableHca]),
                &FunctionIn::default().with(FunctionIn::FUNCTION_ID, 2),
            ),
            _ => {
                let queries = [
                    O::QueryNicVportContext,
                    O::QueryVportState,
                    O::QueryVportCounter,
                    O::QueryVnicEnv,
                    O::QueryEswVportContext,
                    O::QueryRoceAddress,
                    O::SetL2TableEntry,
                    O::DeleteL2TableEntry,
                ];
                Input::new(input.pick(&queries)).with(0x1f, &0u8)
            }
        };
        let command = if input.one_in(4) {
            command.for_vport(input.below(5))
        } else {
            command
        };
        self.give(command);
    }

    /// To a `neighbour`, to itself or to all. It may ask for checksums, be a large send, or be several frames.
    fn post_frame(&mut self, neighbour: Mac) {
        use {EthSegment as E, WqeOpcode as W};
        self.post_receive();
        let dmac = self
            .input
            .pick(&[neighbour, neighbour, self.host.station().mac]);
        let (Frame { bytes, headers }, input) =
            (frames::ethernet(&mut self.input, dmac), &mut self.input);
        let (opcode, headers) = input.pick(&[
            (W::Send, 0),
            (W::Send, 18),
            (W::Lso, headers),
            (W::MultiPacket, 0),
        ]);
        let (header, data) = bytes.split_at(headers.into());
        let segment = (E::default()
            .with(E::L3_CSUM, input.one_in(2))
            .with(E::L4_CSUM, input.one_in(2)))
        .with(E::MSS, input.pick(&[200, 1400, 1]));
        self.region.write(0, data);
        let piece = self.region.sge(0, data.len().try_into().unwrap());
        let wqe = Wqe::frame(opcode, input.mutate(segment), header);
        self.post_send(wqe.and(&[piece; 3][..if opcode == W::MultiPacket { 3 } else { 1 }]));
    }
}
