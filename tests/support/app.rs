//! An app for probes and jobs to call.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::http::Client;
use super::{Port, until};

#[derive(Clone, Debug)]
pub struct Call {
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

type Handler = Arc<dyn Fn(&Call) -> u16 + Send + Sync>;

pub struct App {
    pub port: Port,
    calls: Arc<Mutex<Vec<Call>>>,
    handler: Handler,
    up: Arc<AtomicBool>,
}

impl App {
    pub fn start() -> Self {
        Self::answering(|_| 200)
    }

    /// `handler` gives each request's status, and may take its time.
    pub fn answering(handler: impl Fn(&Call) -> u16 + Send + Sync + 'static) -> Self {
        let mut app =
            Self { port: Port::reserve(), calls: Arc::default(), handler: Arc::new(handler), up: Arc::default() };
        app.revive();
        app
    }

    pub fn url(&self) -> String {
        format!("http://localhost:{}/work", self.port.number)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_calls(&self, count: usize) -> Vec<Call> {
        until(&format!("{count} calls"), || self.calls().len() >= count);
        self.calls()
    }

    pub fn revive(&mut self) {
        self.up = Arc::new(AtomicBool::new(true));
        let (listener, up, calls, handler) =
            (self.port.listen(), self.up.clone(), self.calls.clone(), self.handler.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| up.load(Ordering::SeqCst)) {
                let (mut client, calls, handler) = (Client(BufReader::new(stream)), calls.clone(), handler.clone());
                std::thread::spawn(move || {
                    let Ok((line, headers, body)) = client.message() else { return };
                    let call = Call { line, headers, body };
                    calls.lock().unwrap().push(call.clone());
                    let _ = write!(client.0.get_mut(), "HTTP/1.1 {} X\r\nContent-Length: 0\r\n\r\n", handler(&call));
                });
            }
        });
    }

    pub fn crash(&self) {
        self.up.store(false, Ordering::SeqCst);
        until("the app to stop", || TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).is_err());
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Holds an app's handlers until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn pass(&self) {
        until("the gate to open", || self.0.load(Ordering::SeqCst) || Arc::strong_count(&self.0) == 1);
    }
}
