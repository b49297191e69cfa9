//! Lets calls that are ready together take each step together.

use std::{future::poll_fn, task::Poll};

/// Goes on after the other tasks that are ready. Unlike `yield_now`, it does not wait for the next
/// look at the sockets.
pub async fn give_way() {
    let mut waits = true;
    poll_fn(|context| {
        if !std::mem::take(&mut waits) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
