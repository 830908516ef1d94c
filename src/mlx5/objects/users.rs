//! User contexts, and whose each object is. A command with a `uid` may come from an unprivileged program.

use std::collections::BTreeMap;

use super::{Numbers, Pool, Quota, Share};
use crate::mlx5::ifc::{KERNEL_UID, SHARED_UID, Status};
use crate::rdma::ObjectKind;

#[derive(Default)]
pub struct Context {
    /// It has made objects that the kernel knows nothing about, so its mistakes are not the driver's.
    sends_own_commands: bool,
    /// Its program may send raw frames.
    may_send_frames: bool,
}

pub struct Users {
    contexts: Pool<Context>,
    /// The kernel's objects are left out.
    owners: BTreeMap<(ObjectKind, u32), (u16, Share)>,
}

impl Users {
    /// Of the quota, for each object that is not the kernel's.
    pub const BYTES_EACH: usize = 64;

    pub fn new(log_size: u8) -> Self {
        Self {
            contexts: Pool::new(Numbers::new(1, log_size)),
            owners: BTreeMap::new(),
        }
    }

    pub fn contexts(&self) -> &Pool<Context> {
        &self.contexts
    }

    pub fn create(&mut self, may_send_frames: bool, quota: &Quota) -> Result<u32, Status> {
        let context = Context {
            may_send_frames,
            ..Context::default()
        };
        self.contexts.insert(context, quota)
    }

    pub fn may_send_frames(&self, uid: u16) -> bool {
        uid == KERNEL_UID || (self.contexts.get(uid.into())).is_some_and(|own| own.may_send_frames)
    }

    pub fn destroy(&mut self, uid: u16) {
        self.contexts.free(uid.into());
    }

    pub fn note_made(&mut self, uid: u16, kind: ObjectKind, number: u32, share: Share) {
        if uid != KERNEL_UID {
            self.owners.insert((kind, number), (uid, share));
        }
    }

    pub fn note_freed(&mut self, kind: ObjectKind, number: u32) {
        self.owners.remove(&(kind, number));
    }

    pub fn note_own_command(&mut self, uid: u16) {
        if let Some(context) = self.contexts.get_mut(uid.into()) {
            context.sends_own_commands = true;
        }
    }

    pub fn owner(&self, kind: ObjectKind, number: u32) -> u16 {
        (self.owners.get(&(kind, number))).map_or(KERNEL_UID, |&(uid, _)| uid)
    }

    /// For an object that a new one is to use. Another's looks as if it did not exist.
    pub fn require(&self, uid: u16, kind: ObjectKind, number: u32) -> Result<(), Status> {
        match self.owner(kind, number) {
            SHARED_UID => Ok(()),
            _ => self.require_own(uid, kind, number),
        }
    }

    /// For an object that is to be changed or freed.
    pub fn require_own(&self, uid: u16, kind: ObjectKind, number: u32) -> Result<(), Status> {
        match uid == KERNEL_UID || uid == self.owner(kind, number) {
            true => Ok(()),
            false => Err(Status::BadResource),
        }
    }

    /// Whether a misuse of this object may be a program's doing.
    pub fn is_in_programs_hands(&self, kind: ObjectKind, number: u32) -> bool {
        let context = self.contexts.require(self.owner(kind, number).into());
        context.is_ok_and(|context| context.sends_own_commands)
    }

    pub fn any_object_of(&self, uid: u16) -> Option<(ObjectKind, u32)> {
        let mut owned = self.owners.iter().filter(|(_, (own, _))| *own == uid);
        owned.next().map(|(&object, _)| object)
    }
}
