//! Parsing is four fifths of an audit's time, so it gets the other cores.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread::{self, Builder, Scope, ScopedJoinHandle};

/// As on the main thread, which the limit on nesting is chosen for.
const STACK_BYTES: usize = 8 << 20;
const ITEMS_AHEAD: usize = 256;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let thread = Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
    thread.expect("the system has room for one thread on each core")
}

/// The results are in the order of the items.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let shares = items.chunks(items.len().div_ceil(cores()).max(1));
    let work = &work;
    thread::scope(|scope| {
        let start = |share| spawn(scope, move || Vec::from_iter(<[T]>::iter(share).map(work)));
        let threads = Vec::from_iter(shares.map(start));
        let join = |thread: ScopedJoinHandle<_>| thread.join().unwrap_or_else(|p| resume_unwind(p));
        threads.into_iter().flat_map(join).collect()
    })
}

/// Makes the items on another thread, while this one consumes them.
pub fn read_ahead<I: Iterator<Item: Send>>(
    items: impl FnOnce() -> I + Send,
    consume: impl FnMut(I::Item),
) {
    let (sender, receiver) = sync_channel(ITEMS_AHEAD);
    thread::scope(|scope| {
        spawn(scope, move || items().try_for_each(|item| sender.send(item)).is_ok());
        receiver.into_iter().for_each(consume);
    });
}
