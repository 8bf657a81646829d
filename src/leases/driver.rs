//! Carries the lease client's checks and calls to Redis, and its answers back.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use redis::{PushInfo, PushKind};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tracing::{info, warn};

use super::Shared;
use super::backend::{Backend, Server};
use crate::clock;
use crate::protocol::codec;
use crate::protocol::wire::{Hint, HoldBack, Reply, Request};
use crate::protocol::{Checked, GroupView, Moment};
use crate::redis::Error;

/// One lost connection that the next try mends is not worth a line in the log.
const FAILURES_BEFORE_LOGGING: u32 = 2;

struct Called {
    result: Result<Reply, Error>,
    renews_since: Option<Moment>,
}

/// What the log has said of one server.
#[derive(Clone, Default)]
struct Logged {
    up: bool,
    failures: u32,
    check_failed: bool,
    causes: Vec<std::mem::Discriminant<Error>>,
}

pub(super) struct Driver<F> {
    shared: Rc<Shared>,
    renewed: F,
    logged: Vec<Logged>,
}

impl<F: Fn(Option<Duration>)> Driver<F> {
    pub fn new(shared: Rc<Shared>, renewed: F) -> Self {
        let logged = vec![Logged::default(); shared.urls.len()];
        Self { shared, renewed, logged }
    }

    pub async fn run(mut self, backend: Backend) {
        let shared = self.shared.clone();
        let mut pushes = Vec::new();
        let servers = backend.servers(|| {
            let (sender, receiver) = unbounded_channel();
            pushes.push(receiver);
            sender
        });
        let mut checks = FuturesUnordered::new();
        let mut calls: Vec<_> = servers.iter().map(|_| FuturesOrdered::new()).collect();
        let mut alarm = std::pin::pin!(clock::sleep_until(Moment::NEVER));
        let mut alarm_at = Moment::NEVER;
        loop {
            let now = clock::now();
            let wake = {
                let mut client = shared.client.borrow_mut();
                client.advance(now);
                for (index, server) in servers.iter().enumerate() {
                    while let Some(request) = client.poll_call(index, now) {
                        calls[index].push_back(call(server, request, now));
                    }
                    if client.poll_check(index, now) {
                        checks.push(async move { (index, check(server).await) });
                    }
                }
                client.next_wake(now)
            };
            self.publish(now);
            if wake != alarm_at {
                alarm.set(clock::sleep_until(wake));
                alarm_at = wake;
            }
            tokio::select! {
                // A hint that came with a reply is the older news, and would cause a needless try if heard after it.
                biased;
                (server, push) = next_of_any(&mut pushes, UnboundedReceiver::poll_recv) => {
                    self.hear(server, push);
                    while let Ok(push) = pushes[server].try_recv() {
                        self.hear(server, push);
                    }
                }
                Some((server, result)) = checks.next() => self.finish_check(server, result),
                (server, called) = next_of_any(&mut calls, StreamExt::poll_next_unpin) => {
                    if called.result.is_err() {
                        calls[server] = FuturesOrdered::new();
                    }
                    self.finish_call(server, called);
                }
                () = shared.work.notified() => {}
                () = &mut alarm => alarm_at = Moment::default(),
            }
        }
    }

    /// Only a call shows that the server is usable, so a check that passes logs nothing.
    fn finish_check(&mut self, server: usize, result: Result<Checked, Error>) {
        self.logged[server].check_failed = result.is_err();
        if result.is_err() && self.shared.client.borrow().is_renewing() {
            (self.renewed)(None);
        }
        self.shared.client.borrow_mut().on_check(server, clock::now(), *result.as_ref().unwrap_or(&Checked::Failed));
        if let Err(error) = result {
            self.record(server, Err(error));
        }
    }

    fn finish_call(&mut self, server: usize, Called { result, renews_since }: Called) {
        let now = clock::now();
        if let Some(sent) = renews_since {
            (self.renewed)(result.is_ok().then(|| sent.until(now)));
        }
        let outcome = result.map(|reply| self.shared.client.borrow_mut().on_reply(server, now, reply));
        if outcome.is_err() {
            self.shared.client.borrow_mut().on_break(server, now);
        }
        // A failed check says more than the missing connection that follows from it.
        if !self.logged[server].check_failed {
            self.record(server, outcome);
        }
    }

    fn record(&mut self, server: usize, outcome: Result<(), Error>) {
        let (logged, url) = (&mut self.logged[server], &self.shared.urls[server]);
        match &outcome {
            Ok(()) => {
                if !logged.up {
                    info!(redis = %url, "Redis is reachable");
                }
                *logged = Logged { up: true, ..Logged::default() };
            }
            Err(error) => {
                logged.failures = logged.failures.saturating_add(1);
                let cause = std::mem::discriminant(error);
                if logged.failures >= FAILURES_BEFORE_LOGGING && !logged.causes.contains(&cause) {
                    logged.causes.push(cause);
                    logged.up = false;
                    warn!(redis = %url, reason = %error, "Redis is unusable");
                }
            }
        }
        self.shared.errors.borrow_mut()[server] = outcome.err();
    }

    fn hear(&self, server: usize, push: PushInfo) {
        let hint = match push.kind {
            PushKind::Message => push.data.get(1).and_then(codec::hint),
            // The call that this prompts fails at once, and that starts the reconnection.
            PushKind::Disconnection => Some(Hint::Changed),
            _ => None,
        };
        if let Some(hint) = hint {
            self.shared.client.borrow_mut().on_hint(server, clock::now(), hint);
        }
    }

    fn publish(&self, now: Moment) {
        self.shared.dispatch();
        let client = self.shared.client.borrow();
        if client.is_flushed() {
            self.shared.flushed.notify_waiters();
        }
        if let Some(roster) = client.roster(now).filter(|roster| **roster != *self.shared.roster.borrow()) {
            self.shared.roster.send_replace(roster.clone());
        }
        let view = client.view(now);
        self.shared.view.send_if_modified(|published| {
            log_hold_back(published, &view);
            let wakes_waiters = essence(published) != essence(&view);
            *published = view;
            wakes_waiters
        });
    }
}

fn log_hold_back(before: &GroupView, view: &GroupView) {
    match (&before.hold_back, &view.hold_back) {
        (earlier, Some(cause @ HoldBack::Unreadable { .. })) if *earlier != view.hold_back => {
            warn!(reason = %cause, "hold-back began");
        }
        (None, Some(cause)) => info!(reason = %cause, "hold-back began"),
        (Some(_), None) if view.reachable => info!("hold-back ended"),
        _ => {}
    }
}

/// What waiters act on. It leaves out the leader's expiry, which changes with every renewal.
fn essence(view: &GroupView) -> impl PartialEq {
    let record = view.leader.as_ref().map(|leader| &leader.record);
    let leader = record.map(|record| (record.owner, record.next, &record.nominee));
    (view.reachable, view.hold_back.is_some(), leader)
}

async fn check(server: &Server<'_>) -> Result<Checked, Error> {
    // A grant can make a check due, and its caller should not wait while a connection is opened.
    tokio::task::yield_now().await;
    server.check().await
}

async fn call(server: &Server<'_>, request: Request, sent: Moment) -> Called {
    Called { result: server.call(&request).await, renews_since: request.renews().then_some(sent) }
}

/// The next item from any of the servers' `sources`, and whose it is.
async fn next_of_any<S, T>(sources: &mut [S], poll: impl Fn(&mut S, &mut Context) -> Poll<Option<T>>) -> (usize, T) {
    poll_fn(|context| {
        let mut ready = sources.iter_mut().enumerate().filter_map(|(server, source)| match poll(source, context) {
            Poll::Ready(Some(item)) => Some((server, item)),
            _ => None,
        });
        ready.next().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
