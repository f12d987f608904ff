//! The flows that a card sends on, which all its connections share.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use tidewire_spec::flows::{FLOWS, FlowPsn};
use tidewire_spec::registers::{Interrupts, Sizes};

use crate::Card;
use crate::queue::Queue;

pub(crate) struct FlowPool {
    /// Oldest first, each with the generation of its last use.
    free: RefCell<VecDeque<FlowPsn>>,
    /// For each flow, the queue in which its end is reported.
    queues: RefCell<[Weak<Queue>; FLOWS]>,
    waiting: RefCell<Vec<Waker>>,
}

impl FlowPool {
    pub fn new(sizes: Sizes) -> Self {
        let count = if sizes.packets { FLOWS as u8 } else { 0 };
        FlowPool {
            free: RefCell::new(
                (0..count).map(|flow| FlowPsn { flow, ..Default::default() }).collect(),
            ),
            queues: RefCell::default(),
            waiting: RefCell::default(),
        }
    }

    /// A flow in its next generation, for a connection of `queue`.
    pub fn take(&self, queue: &Rc<Queue>) -> Option<FlowPsn> {
        let last = self.free.borrow_mut().pop_front()?;
        self.queues.borrow_mut()[usize::from(last.flow)] = Rc::downgrade(queue);
        Some(FlowPsn { generation: last.generation.checked_add(1).unwrap_or(1), ..last })
    }

    pub fn give(&self, flow: FlowPsn) {
        self.free.borrow_mut().push_back(flow);
        self.queues.borrow_mut()[usize::from(flow.flow)] = Weak::new();
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    fn busy_queues(&self) -> impl Iterator<Item = Rc<Queue>> {
        (0..FLOWS).filter_map(|flow| self.queues.borrow()[flow].upgrade())
    }

    /// Whether one is free. If none seems to be, it looks in the queues that nobody has polled.
    pub fn has_free(&self) -> bool {
        let is_empty = || self.free.borrow().is_empty();
        self.busy_queues().take_while(|_| is_empty()).for_each(|queue| queue.read_all());
        !is_empty()
    }
}

impl Card {
    /// How many more [`Work::Expected`](crate::Work::Expected) requests it can take now.
    pub fn free_flows(&self) -> usize {
        let pool = &self.rings.flows;
        pool.busy_queues().for_each(|queue| queue.read_all());
        pool.free.borrow().len()
    }

    /// Sleeps until a flow is free, or for at most `timeout`. Returns whether one is.
    pub fn wait_for_flow(&self, timeout: Duration) -> bool {
        let pool = &self.rings.flows;
        let look = || {
            let found = pool.has_free().then_some(());
            pool.busy_queues().take_while(|_| found.is_none()).for_each(|queue| queue.arm());
            found
        };
        let completion = Interrupts { completion: true, ..Default::default() };
        self.device.wait_for(completion, timeout, look).is_some()
    }

    /// The same for a task, which is woken when polling any queue frees a flow.
    pub fn poll_flow(&self, task: &mut task::Context) -> Poll<()> {
        let pool = &self.rings.flows;
        if pool.has_free() {
            return Poll::Ready(());
        }
        let mut waiting = pool.waiting.borrow_mut();
        if !waiting.iter().any(|waker| waker.will_wake(task.waker())) {
            waiting.push(task.waker().clone());
        }
        Poll::Pending
    }
}
