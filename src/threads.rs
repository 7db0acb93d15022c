//! Spreads work over the cores. Parsing and replays are most of an audit's time.

use std::iter;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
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

/// The results are in the order of the items. A free thread takes the next item, as they differ in size.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work_on_next = || {
        let position = next.fetch_add(1, Ordering::Relaxed);
        Some((position, work(items.get(position)?)))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let start = |_| spawn(scope, || Vec::from_iter(iter::from_fn(&work_on_next)));
        let threads = Vec::from_iter((0..cores().min(items.len())).map(start));
        let join = |thread: ScopedJoinHandle<_>| thread.join().unwrap_or_else(|p| resume_unwind(p));
        threads.into_iter().flat_map(join).collect()
    });
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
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
