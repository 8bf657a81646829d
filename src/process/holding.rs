//! A lease that the agent holds for this process, read from its open response.

use std::os::fd::OwnedFd;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use serde::Deserialize;

use crate::clock;
use crate::protocol::Moment;

#[derive(Deserialize)]
struct Renewal {
    token: u64,
    expires_in_ms: u64,
    until_ms: u64,
}

#[derive(Deserialize)]
struct Loss {
    reason: String,
}

pub struct Holding {
    pub token: u64,
    deadline: Moment,
    /// Why it was lost, if the agent said.
    pub loss: Option<String>,
    /// The most time that any renewal has given.
    longest: Duration,
    /// The agent keeps the lease for as long as any copy of this is open.
    pub connection: OwnedFd,
    body: Incoming,
    unread: Vec<u8>,
    sent: Moment,
}

impl Holding {
    /// `sent` is a moment before the request left. None if the lease is not held after all.
    pub async fn begin(response: Response<Incoming>, connection: OwnedFd, sent: Moment) -> Option<Self> {
        let holding = Self::begin_run(response, connection, sent).await?;
        // An agent that was slow to read the request would make every deadline seem that much earlier.
        (holding.deadline.since(clock::now()) > holding.longest / 4 * 3).then_some(holding)
    }

    /// A job's run cannot be asked for again, so it begins with whatever time it has.
    pub async fn begin_run(response: Response<Incoming>, connection: OwnedFd, sent: Moment) -> Option<Self> {
        let (body, unread) = (response.into_body(), Vec::new());
        let mut holding =
            Self { token: 0, deadline: sent, loss: None, longest: Duration::ZERO, connection, body, unread, sent };
        (holding.renewed().await && clock::now() < holding.stop_at()).then_some(holding)
    }

    /// When to ask the command to stop, so that it has a moment to do so before the deadline.
    pub fn stop_at(&self) -> Moment {
        self.before_deadline(self.longest / 5)
    }

    /// When to kill it. Finding every descendant takes a moment, and another holder may start at the deadline.
    pub fn kill_at(&self) -> Moment {
        self.before_deadline(self.longest / 20)
    }

    fn before_deadline(&self, span: Duration) -> Moment {
        Moment(self.deadline.0.saturating_sub(span.as_micros() as u64))
    }

    /// Waits for the next line. False if it is a loss, or the stream has ended.
    pub async fn renewed(&mut self) -> bool {
        let end = loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                break end;
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread.extend(frame.data_ref().into_iter().flatten()),
                _ => return false,
            }
        };
        let line: Vec<_> = self.unread.drain(..=end).collect();
        let Ok(renewal) = serde_json::from_slice::<Renewal>(&line) else {
            self.loss = serde_json::from_slice::<Loss>(&line).ok().map(|loss| loss.reason);
            return false;
        };
        let (until, expires_in) =
            (Duration::from_millis(renewal.until_ms), Duration::from_millis(renewal.expires_in_ms));
        // The first bound holds however late the line is read; the second, however clocks drift.
        self.deadline = (self.sent + until).min(clock::now() + expires_in);
        self.longest = self.longest.max(expires_in);
        self.token = renewal.token;
        true
    }
}
