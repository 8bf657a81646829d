//! After it resigns, an agent lets the others go first for a while.

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

use crate::clock;
use crate::protocol::Moment;
use crate::wait::{self, Watched};

#[derive(Default)]
pub struct Resignation {
    until: watch::Sender<Option<Moment>>,
}

impl Resignation {
    pub fn begin(&self, until: Moment) {
        self.until.send_replace(Some(until));
    }

    pub fn end(&self) {
        self.until.send_if_modified(|until| until.take().is_some());
    }

    pub fn is_in_force(&self) -> bool {
        self.until.borrow().is_some_and(|until| clock::now() < until)
    }
}

/// Running out is a change too.
impl Watched for Resignation {
    fn next_change(&self) -> LocalBoxFuture<'static, ()> {
        match *self.until.borrow() {
            Some(until) => wait::next_change_or_expiry(&self.until, until),
            None => self.until.next_change(),
        }
    }
}
