//! How much one caller may do: `rateLimits`, and how many requests it may have open.

use std::{collections::hash_map::Entry, hash::BuildHasher, sync::Arc, time::Duration};

use foldhash::{HashMap, quality::RandomState};
use mcpgate_policy::{caller::Caller, rules::Arguments, tool::Tool};
use parking_lot::Mutex;

use super::{Gateway, link::Link};
use crate::{
    observe::Record,
    outcome::{Reason, Refusal},
    polling::apart,
    store::Counter,
};

impl Link {
    /// Comes last of the checks, so that a call that is refused for another reason costs nothing.
    pub async fn count_call(&self, tool: &Tool, record: &mut Record) -> Result<(), Refusal> {
        let question = self.asking(tool.target(), Arguments::Any);
        let limits = self.gateway.rate_limits.iter();
        let counters: Vec<_> = limits
            .filter_map(|limit| Some(Counter::new(limit, &limit.counter(question)?)))
            .collect();
        if counters.is_empty() {
            return Ok(());
        }
        let Some((limit, wait)) =
            apart(|| self.gateway.lasting.vault.store.count(&counters)).await?
        else {
            return Ok(());
        };
        record.rule = Some(limit.name.clone());
        let seconds = wait.as_millis().div_ceil(1000) as u64;
        let refusal = Reason::RateExceeded.because(format!(
            "The rate limit \"{}\" allows {} calls in {}, so the tool was not called. Retry in {}.",
            limit.name,
            limit.calls,
            humantime::format_duration(limit.window),
            humantime::format_duration(Duration::from_secs(seconds)),
        ));
        Err(refusal.with_data(Some(serde_json::json!({ "retryAfterSeconds": seconds }))))
    }
}

/// How many calls and streams each caller has open.
#[derive(Default)]
pub struct Tickets {
    hasher: RandomState,
    taken: Mutex<HashMap<u64, usize>>,
}

/// One open call or stream.
pub struct Ticket(Arc<Tickets>, u64);

impl Gateway {
    pub(super) fn ticket(&self, caller: &Caller, is_stream: bool) -> Result<Arc<Ticket>, Refusal> {
        let (limits, tickets) = (&self.servers.around.limits, &self.lasting.tickets);
        let (most, reason, what) = match is_stream {
            true => (limits.streams_per_caller, Reason::TooManyStreams, "notification streams"),
            false => (limits.calls_per_caller, Reason::TooManyCalls, "requests"),
        };
        let key = tickets.hasher.hash_one((&caller.issuer, &caller.subject, is_stream));
        match tickets.taken.lock().entry(key).or_default() {
            open if *open < most => *open += 1,
            _ => {
                return Err(reason.because(format!(
                    "You have {most} {what} open, which is the limit. Retry when one has ended."
                )));
            }
        }
        Ok(Arc::new(Ticket(tickets.clone(), key)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Entry::Occupied(mut open) = self.0.taken.lock().entry(self.1) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}
