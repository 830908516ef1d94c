//! The last way through the receive tables, for the frames that follow it.
//!
//! A frame that agrees with the last one in every bit that the tables on its way have looked at
//! must go the same way. Most do, since the driver's usual tables look at no IP address or port.

use std::cell::RefCell;

use super::{Amount, End, Flows, Key, Step, Target};

#[derive(Default)]
pub struct Shortcut(RefCell<Option<Way>>);

/// One that has made exactly one copy.
struct Way {
    root: u32,
    key: Key,
    /// The bits that count.
    mask: Key,
    copy: (Target, u32),
    end: End,
    /// What has gone this way since, and has yet to be counted along it.
    uncounted: Amount,
}

impl Shortcut {
    /// As [`Flows::walk`], but a frame that takes the shortcut looks into no table.
    #[inline(always)]
    pub fn walk(
        &self,
        flows: &Flows,
        (root, key): (u32, &mut Key),
        amount: Amount,
        mut tell: impl FnMut(Step),
    ) -> End {
        let mut last = self.0.borrow_mut();
        if let Some(way) = last
            .as_mut()
            .filter(|way| way.key.agrees_with(key, &way.mask))
        {
            way.uncounted += amount;
            tell(Step::Copy(way.copy.0, way.copy.1));
            return way.end;
        }
        if let Some(way) = &mut *last {
            way.count(flows);
        }
        let (mut mask, mut copy, mut copies) = (Key::default(), None, 0);
        let end = flows.walk(root, key, amount, |step| {
            match step {
                Step::Looked(_, table, ..) => table.add_masks(&mut mask),
                Step::Copy(target, flow_tag) => {
                    (copy, copies) = (Some((target, flow_tag)), copies + 1)
                }
            }
            tell(step);
        });
        *last = copy.filter(|_| copies == 1).map(|copy| Way {
            root,
            key: *key,
            mask,
            copy,
            end,
            uncounted: Amount::default(),
        });
        end
    }

    /// Call it before the tables change, and before their counts are read.
    pub fn close(&self, flows: &Flows) {
        if let Some(mut way) = self.0.take() {
            way.count(flows);
        }
    }
}

impl Way {
    #[inline]
    fn count(&mut self, flows: &Flows) {
        if self.uncounted.packets > 0 {
            flows.walk(self.root, &mut self.key, self.uncounted, |_| {});
        }
    }
}
