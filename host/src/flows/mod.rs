//! Expected flows: the card's pool of them, and the order of a connection's messages around them.

mod order;
mod pool;

pub(crate) use order::Expected;
pub(crate) use pool::FlowPool;
