//! The QPs with data to send. Functions take turns, and so do the QPs of each: a VF gains nothing
//! by having many.

use std::collections::VecDeque;

use super::Function;

#[derive(Default)]
pub(super) struct Ready {
    /// Whose turn it is. It is in no list.
    current: Option<(Function, u32)>,
    /// What it has spent of its turn.
    pub spent: u32,
    /// By function.
    lists: Vec<VecDeque<u32>>,
    /// Those whose lists are not empty.
    functions: VecDeque<Function>,
}

impl Ready {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.current.is_none()
    }

    #[inline(always)]
    pub fn current(&self) -> Option<u32> {
        self.current.map(|(_, qpn)| qpn)
    }

    pub fn push(&mut self, owner: Function, qpn: u32) {
        if self.current.is_none() {
            self.current = Some((owner, qpn));
            return;
        }
        let index = usize::from(owner.0);
        if self.lists.len() <= index {
            self.lists.resize_with(index + 1, VecDeque::new);
        }
        if self.lists[index].is_empty() {
            self.functions.push_back(owner);
        }
        self.lists[index].push_back(qpn);
    }

    /// Ends the turn of a QP that has more to send.
    pub fn rotate(&mut self) {
        if let Some((owner, qpn)) = self.current {
            self.push(owner, qpn);
        }
        self.pop();
    }

    /// Ends the turn of a QP that has nothing more.
    pub fn pop(&mut self) {
        // The function that has just had a turn goes last, even if it was waiting for another.
        let last = self.current.map(|(owner, _)| owner);
        if self.functions.len() > 1 && self.functions.front().copied() == last {
            self.functions.rotate_left(1);
        }
        self.spent = 0;
        self.current = self.functions.pop_front().and_then(|owner| {
            let list = &mut self.lists[usize::from(owner.0)];
            let qpn = list.pop_front()?;
            if !list.is_empty() {
                self.functions.push_back(owner);
            }
            Some((owner, qpn))
        });
    }

    pub fn remove(&mut self, owner: Function, qpn: u32) {
        self.retain(owner, |own| own != qpn);
    }

    pub fn remove_all(&mut self, owner: Function) {
        self.retain(owner, |_| false);
    }

    fn retain(&mut self, owner: Function, keep: impl Fn(u32) -> bool) {
        if let Some(list) = self.lists.get_mut(usize::from(owner.0)) {
            list.retain(|&qpn| keep(qpn));
            if list.is_empty() {
                self.functions.retain(|&function| function != owner);
            }
        }
        if self
            .current
            .is_some_and(|(own, qpn)| own == owner && !keep(qpn))
        {
            self.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(ready: &mut Ready, count: usize) -> Vec<u32> {
        let turn = |_| ready.current().inspect(|_| ready.rotate());
        (0..count).filter_map(turn).collect()
    }

    #[test]
    fn a_function_with_many_qps_gets_no_more_turns() {
        let mut ready = Ready::default();
        (10..13).for_each(|qpn| ready.push(Function(1), qpn));
        ready.push(Function(2), 20);
        assert_eq!(turns(&mut ready, 8), [10, 20, 11, 20, 12, 20, 10, 20]);
        ready.remove(Function(1), 11);
        assert_eq!(turns(&mut ready, 4), [20, 12, 20, 10]);
        ready.remove_all(Function(1));
        assert_eq!(turns(&mut ready, 2), [20, 20]);
        ready.remove(Function(2), 20);
        assert!(ready.is_empty());
    }
}
