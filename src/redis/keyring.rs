//! The credentials for a new connection. Their files are read on another thread, as a volume can hang.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use tokio::time::{Instant, timeout_at};

use super::secrets::{Pems, files_hang};
use super::tls::{self, Verification};
use super::{Error, Password, TlsFiles};

/// A read that hangs cannot be cancelled, and keeps its thread.
const MOST_READS: usize = 3;

pub(super) struct Credentials {
    pub password: Option<String>,
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pems: Option<Pems>,
}

pub(super) struct Sources {
    pub password: Option<Password>,
    pub tls: Option<TlsFiles>,
    pub verification: Verification,
}

impl Sources {
    fn can_rotate(&self) -> bool {
        let has_pems = self.tls.as_ref().is_some_and(|files| files.ca.is_some() || files.identity.is_some());
        has_pems || matches!(self.password, Some(Password::File(_)))
    }

    /// Blocks. Returns `previous` if nothing has changed, which keeps its TLS sessions and the system's roots.
    fn load(&self, previous: Option<Arc<Credentials>>) -> Result<Arc<Credentials>, Error> {
        let password = self.password.as_ref().map(Password::read).transpose()?.filter(|text| !text.is_empty());
        let pems = self.tls.as_ref().map(TlsFiles::read).transpose()?;
        if let Some(previous) = previous.filter(|old| old.password == password && old.pems == pems) {
            return Ok(previous);
        }
        let tls = pems.as_ref().map(|pems| tls::client_config(pems, &self.verification)).transpose()?;
        Ok(Arc::new(Credentials { password, tls, pems }))
    }
}

/// What the threads that read share with the agent's.
struct Reader {
    sources: Sources,
    /// Each read leaves its result here, even if nobody waits for it any more.
    latest: Mutex<Option<Arc<Credentials>>>,
}

impl Reader {
    fn latest(&self) -> Option<Arc<Credentials>> {
        self.latest.lock().expect("no holder panics").clone()
    }

    fn read(&self) -> Result<Arc<Credentials>, Error> {
        let credentials = self.sources.load(self.latest())?;
        *self.latest.lock().expect("no holder panics") = Some(credentials.clone());
        Ok(credentials)
    }
}

#[derive(Clone)]
struct Read {
    result: Shared<LocalBoxFuture<'static, Result<Arc<Credentials>, Error>>>,
    /// From then on, no connection waits for it.
    overdue_at: Instant,
}

pub(super) struct Keyring {
    /// Each running read holds a reference.
    reader: Arc<Reader>,
    timeout: Duration,
    read: RefCell<Option<Read>>,
    proven: RefCell<Option<Arc<Credentials>>>,
}

impl Keyring {
    pub fn new(sources: Sources, timeout: Duration) -> Self {
        let reader = Arc::new(Reader { sources, latest: Mutex::default() });
        Self { reader, timeout, read: RefCell::default(), proven: RefCell::default() }
    }

    /// What the files hold now. A read that is still running is awaited again rather than repeated.
    pub async fn current(&self) -> Result<Arc<Credentials>, Error> {
        if !self.reader.sources.can_rotate() {
            if let Some(latest) = self.reader.latest() {
                return Ok(latest);
            }
            // There is no file to read, not even the system's roots.
            if self.reader.sources.tls.is_none() {
                return self.reader.read();
            }
        }
        let read = self.read.borrow_mut().get_or_insert_with(|| self.start_read()).clone();
        let Ok(result) = timeout_at(read.overdue_at, read.result).await else {
            return self.unproven().ok_or_else(files_hang);
        };
        self.read.borrow_mut().take_if(|current| current.overdue_at == read.overdue_at);
        result
    }

    /// On a slow volume, an earlier read may have found something new after its connection stopped waiting.
    fn unproven(&self) -> Option<Arc<Credentials>> {
        let latest = self.reader.latest()?;
        let is_proven = self.proven().is_some_and(|proven| Arc::ptr_eq(&proven, &latest));
        (!is_proven).then_some(latest)
    }

    fn start_read(&self) -> Read {
        let reader = self.reader.clone();
        let patience = if reader.latest().is_some() { self.timeout / 4 } else { self.timeout };
        let thread = tokio::task::spawn_blocking(move || reader.read());
        let result = thread.map(|joined| joined.unwrap_or_else(|cause| Err(Error::File(cause.to_string()))));
        Read { result: result.boxed_local().shared(), overdue_at: Instant::now() + patience }
    }

    /// What last worked. A rotated file may arrive before the server accepts it, half written, or not at all.
    pub fn proven(&self) -> Option<Arc<Credentials>> {
        self.proven.borrow().clone()
    }

    pub fn accepted(&self, credentials: &Arc<Credentials>) {
        self.proven.replace(Some(credentials.clone()));
    }

    /// Nothing works any more, so a read that hangs is given up: its file may have been replaced.
    pub fn all_refused(&self) {
        let running = Arc::strong_count(&self.reader) - 1;
        self.read.borrow_mut().take_if(|read| read.overdue_at < Instant::now() && running < MOST_READS);
    }
}
