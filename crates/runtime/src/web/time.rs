//! Timers, and both clocks.
//!
//! All timers share one `setTimeout`, since most are limits that are dropped long before they are
//! due. It does not keep a Node process alive.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use pin_project_lite::pin_project;
use wasm_bindgen::prelude::*;
pub use web_time::Instant;

/// What stands for a deadline too far off to be written.
const FAR_OFF: Duration = Duration::from_hours(30 * 365 * 24);
/// `setTimeout` fires at once for a delay past 32 bits of milliseconds.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

/// The time of day.
pub fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(js_sys::Date::now() as u64)
}

/// Waits for `duration`.
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(Instant::now() + duration.min(FAR_OFF))
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, id: None }
}

/// The output of `work`, unless that takes longer than `limit`.
pub fn timeout<F: IntoFuture>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    Timeout { work: work.into_future(), limit: sleep(limit) }
}

/// The output of `work`, unless `deadline` comes first.
pub fn timeout_at<F: IntoFuture>(
    deadline: Instant,
    work: F,
) -> impl Future<Output = Result<F::Output, Elapsed>> {
    Timeout { work: work.into_future(), limit: sleep_until(deadline) }
}

pin_project! {
    struct Timeout<F> {
        #[pin]
        work: F,
        limit: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.work.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(this.limit).poll(cx).map(|()| Err(Elapsed(()))),
        }
    }
}

/// The time ran out.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("deadline has elapsed")]
pub struct Elapsed(());

/// A wait for a deadline.
#[derive(Debug)]
#[must_use = "it does nothing unless it is awaited"]
pub struct Sleep {
    deadline: Instant,
    /// Given when it first has to wait.
    id: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let replaced = TIMERS.with_borrow_mut(|timers| {
            timers.last_id += 1;
            let id = *self.id.get_or_insert(timers.last_id);
            let replaced = timers.waiting.insert((self.deadline, id), cx.waker().clone());
            timers.set_alarm();
            replaced
        });
        // A waker may own a task with timers of its own, so it is dropped outside the borrow.
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            drop(TIMERS.with_borrow_mut(|timers| timers.waiting.remove(&(self.deadline, id))));
        }
    }
}

thread_local! {
    static TIMERS: RefCell<Timers> = RefCell::default();
    static ON_ALARM: JsValue = Closure::<dyn Fn()>::new(wake_due).into_js_value();
}

#[derive(Default)]
struct Timers {
    waiting: BTreeMap<(Instant, u64), Waker>,
    last_id: u64,
    alarm: Option<(Instant, Alarm)>,
}

impl Timers {
    /// Sees that the alarm goes off no later than the first deadline.
    fn set_alarm(&mut self) {
        let Some(&(first, _)) = self.waiting.keys().next() else { return };
        match &self.alarm {
            Some((at, _)) if *at <= first => return,
            Some((_, later)) => clear_timeout(later),
            None => {}
        }
        let delay = first.saturating_duration_since(Instant::now()).min(LONGEST_DELAY);
        let alarm = ON_ALARM.with(|wake| set_timeout(wake, (delay.as_secs_f64() * 1000.0).ceil()));
        if alarm.is_object() {
            alarm.unref();
        }
        self.alarm = Some((first, alarm));
    }
}

fn wake_due() {
    let due = TIMERS.with_borrow_mut(|timers| {
        let later = timers.waiting.split_off(&(Instant::now(), u64::MAX));
        let due = std::mem::replace(&mut timers.waiting, later);
        timers.alarm = None;
        timers.set_alarm();
        due
    });
    due.into_values().for_each(Waker::wake);
}

#[wasm_bindgen]
extern "C" {
    /// A number in a browser, and an object on Node.
    type Alarm;

    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &JsValue, milliseconds: f64) -> Alarm;

    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(alarm: &Alarm);

    #[wasm_bindgen(method)]
    fn unref(this: &Alarm);
}
