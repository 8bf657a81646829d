//! Refuses a quorum whose servers are not independent.

use std::cell::RefCell;

use super::Error;
use crate::lease::{Micros, Moment};

struct Member {
    url: String,
    /// Anything that a server shares with itself or with its replicas.
    marks: Vec<String>,
    seen: Moment,
}

pub(super) struct Roster {
    members: RefCell<Vec<Member>>,
    /// As long as a vote cast through one URL can still count.
    memory: Micros,
}

impl Roster {
    pub fn new(urls: impl Iterator<Item = String>, lease: Micros) -> Self {
        let members = urls.map(|url| Member { url, marks: Vec::new(), seen: Moment::default() });
        Self { members: RefCell::new(members.collect()), memory: 2 * lease }
    }

    /// Records what `server` was found to be, and fails if another URL reaches the same.
    pub fn admit(&self, server: usize, marks: Vec<String>, now: Moment) -> Result<(), Error> {
        let mut members = self.members.borrow_mut();
        (members[server].marks, members[server].seen) = (marks, now);
        let shares =
            |other: &Member| other.marks.iter().any(|mark| !mark.is_empty() && members[server].marks.contains(mark));
        let mut others =
            members.iter().enumerate().filter(|(index, other)| *index != server && now < other.seen + self.memory);
        match others.find(|(_, other)| shares(other)) {
            Some((twin, _)) => {
                Err(Error::NotIndependent(members[server.min(twin)].url.clone(), members[server.max(twin)].url.clone()))
            }
            None => Ok(()),
        }
    }
}
