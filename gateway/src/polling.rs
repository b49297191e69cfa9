//! Spares the futures on the path of a call some polls and copies.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

/// Goes on after the other tasks that are ready, so that calls take each step together. Unlike
/// `yield_now`, it does not wait for the next look at the sockets.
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

/// `Box::pin` makes a future on the stack, and then copies all the room that it will ever need.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

/// Polls `rare` only when it has asked for that, and not whenever its busy task runs. It must
/// stay with that task.
pub async fn when_woken<F: Future>(rare: F) -> F::Output {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let alarm = Arc::new(Alarm { has_rung: true.into(), task });
    let (mut rare, waker) = (pin!(rare), Waker::from(alarm.clone()));
    poll_fn(|_| {
        if alarm.has_rung.load(Ordering::Relaxed) && alarm.has_rung.swap(false, Ordering::Acquire) {
            return rare.as_mut().poll(&mut Context::from_waker(&waker));
        }
        Poll::Pending
    })
    .await
}

struct Alarm {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}
