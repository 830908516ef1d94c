//! The attacker as a program that writes its own commands, and has umems in place of addresses.

use super::Attacker;
use super::objects::{CQ, DATA, Objects, PAGES, RECORDS, SRQ};
use crate::layout::{Code, Value};
use crate::testing::mlx5::*;

use Opcode as O;

impl Objects {
    /// Adds the `uid` that the kernel would.
    pub fn sign(&self, command: Input) -> Input {
        let opcode = Opcode(u16::from_be_bytes([command.0[0], command.0[1]]));
        let name = Code::of(opcode).name().unwrap_or_default();
        let kinds = [
            "QP",
            "CQ",
            "RMP",
            "XRQ",
            "DCT",
            "MKEY",
            "PD",
            "UAR",
            "UMEM",
            "PSV",
            "MCG",
            "_SQ",
            "_RQ",
            "TIS",
            "TIR",
            "RQT",
            "DOMAIN",
            "FLOW_TABLE",
            "FLOW_GROUP",
            "FLOW_TABLE_ENTRY",
            "FLOW_COUNTER",
        ];
        match opcode {
            O::CreateEq => command.uid(SHARED_UID),
            _ if kinds.iter().any(|kind| name.ends_with(kind)) => command.uid(self.uid),
            _ => command,
        }
    }

    pub fn wq_in_umem(&self, context: Wq) -> Wq {
        if self.uid == 0 {
            return context;
        }
        (context
            .with(Wq::WQ_UMEM_VALID, true)
            .with(Wq::DBR_UMEM_VALID, true))
        .with(Wq::WQ_UMEM_ID, self.umem)
        .with(Wq::DBR_UMEM_ID, self.umem)
        .with(Wq::WQ_UMEM_OFFSET, 4096 * SRQ)
        .with(Wq::DBR_ADDR, 4096 * RECORDS + 16)
    }
}

/// Changes the record that starts a command.
fn edit<L: Layout>(command: Input, change: impl FnOnce(L) -> L) -> Input {
    let (record, _) = L::read_from_prefix(&command.0).ok().unwrap();
    command.with(0, change(record).as_bytes())
}

impl Attacker<'_> {
    pub(super) fn become_program(&mut self) {
        let rights = Uctx::default().with(Uctx::CAP, RAW_TX);
        let Some(uid) = self.give(Input::new(O::CreateUctx).with(CreateUctxIn::UCTX, &rights))
        else {
            return;
        };
        self.own.uid = u16::from_bits(uid.into());
        self.own.pd = self.give(Input::new(O::AllocPd)).unwrap_or(0);
        self.own.uar = self.give(Input::new(O::AllocUar)).unwrap_or(0);
        self.make_eq();
        self.make_umem();
        self.make_key(AccessMode::Pages);
        self.own.keys[0] = self.own.keys[2];
    }

    fn make_umem(&mut self) {
        let context = Umem::default().with(Umem::NUM_OF_MTT, PAGES.into());
        let pages = (0..PAGES.into()).map(|index| self.own.page(index) | 3);
        let create = Input::new(O::CreateUmem)
            .with(CreateUmemIn::UMEM, &self.input.mutate(context))
            .list(CreateUmemIn::UMEM + Umem::MTT, pages);
        self.own.umem = self.remake((O::DestroyUmem, self.own.umem), create);
    }

    pub(super) fn change_program(&mut self) {
        match self.input.below(4) {
            0 => self.make_umem(),
            1 => drop(self.give(Input::naming(O::DestroyUctx, self.own.uid.into()))),
            // The kernel, or another program, goes on with its objects.
            _ => self.own.uid = self.input.below(4).into(),
        }
    }

    /// Its rings start with page `first`.
    pub(super) fn qp_in_umem(&mut self, create: Input, first: u64) -> Input {
        use CreateQpIn as I;
        if self.own.uid == 0 {
            return create;
        }
        let (own, input) = (&*self.own, &mut self.input);
        let context = (own.context.with(Qpc::DBR_UMEM_VALID, true))
            .with(Qpc::DBR_ADDR, input.vary(4096 * RECORDS));
        let context = DevxQpc(context.0).with(DevxQpc::DBR_UMEM_ID, input.vary(own.umem));
        edit(create.with(I::QPC, &context), |command: I| {
            let command = command
                .with(I::WQ_UMEM_VALID, true)
                .with(I::WQ_UMEM_ID, own.umem);
            input.mutate(command.with(I::WQ_UMEM_OFFSET, 4096 * first))
        })
    }

    pub(super) fn cq_in_umem(&mut self, create: Input) -> Input {
        use DevxCqIn as I;
        if self.own.uid == 0 {
            return create;
        }
        edit(create, |mut command: CqUmemIn| {
            let context = command
                .part::<Cqc>(CqBox::CQ_CONTEXT)
                .with(Cqc::DBR_UMEM_VALID, true);
            command.put(
                CqBox::CQ_CONTEXT,
                &context.with(Cqc::DBR_ADDR, 4096 * RECORDS + 32),
            );
            let command = I(command.with(CqUmemIn::CQ_UMEM_VALID, true).0)
                .with(I::CQ_UMEM_ID, self.own.umem)
                .with(I::DBR_UMEM_ID, self.own.umem)
                .with(I::CQ_UMEM_OFFSET, 4096 * CQ);
            CqUmemIn(self.input.mutate(command).0)
        })
    }

    pub(super) fn mkey_in_umem(&mut self, create: Input) -> Input {
        use DevxMkeyIn as I;
        if self.own.uid == 0 {
            return create;
        }
        edit(create, |command: CreateMkeyIn| {
            let command = I(command.with(CreateMkeyIn::MKEY_UMEM_VALID, true).0)
                .with(I::MKEY_UMEM_ID, self.own.umem)
                .with(I::MKEY_UMEM_OFFSET, 4096 * DATA + Region::START % 4096);
            CreateMkeyIn(self.input.mutate(command).0)
        })
    }
}
