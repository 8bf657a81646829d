//! Lasting connections to the sentinels or Cluster nodes that say who the primary is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use redis::{Pipeline, Value};

use super::connection::Connection;
use super::dialer::Dialer;
use super::{Address, Error};

pub(super) struct Peers {
    pub dialer: Rc<Dialer>,
    open: RefCell<HashMap<SocketAddr, Connection>>,
}

impl Peers {
    pub fn new(dialer: Rc<Dialer>) -> Self {
        Self { dialer, open: RefCell::default() }
    }

    /// The connection is put back only once it has answered, so a silent one is never used twice.
    pub async fn ask(&self, address: &Address, ip: IpAddr, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let kept = self.open.borrow_mut().remove(&SocketAddr::new(ip, address.port));
        let ask = async |connection: Connection| {
            let values = tokio::time::timeout(self.dialer.timeout, connection.pipeline(pipeline)).await??;
            // One that was refused may need a rotated password.
            if !matches!(values.first(), Some(Value::ServerError(error)) if error.code() == "NOAUTH") {
                self.open.borrow_mut().insert(connection.peer, connection);
            }
            Ok(values)
        };
        if let Some(connection) = kept {
            match ask(connection).await {
                Err(Error::Closed) => {}
                result => return result,
            }
        }
        ask(self.dialer.dial_at(address, ip, None).await?).await
    }

    /// Closes connections beyond `count`, as peers that left would otherwise pile up.
    pub fn shrink_to(&self, count: usize) {
        let mut open = self.open.borrow_mut();
        if open.len() > count {
            open.clear();
        }
    }
}
