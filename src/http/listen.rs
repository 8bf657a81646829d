//! Where to listen.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const BACKLOG: i32 = 4096;

/// What a bare port means.
#[derive(Clone, Copy)]
pub enum Scope {
    Loopback,
    Everywhere,
}

#[derive(Clone, Copy, Debug)]
pub enum Listen {
    Port(u16),
    Localhost(u16),
    Address(SocketAddr),
}

impl Listen {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let port = |prefix| text.strip_prefix(prefix)?.parse().ok();
        let listen = port("").or(port(":")).map(Self::Port).or(port("localhost:").map(Self::Localhost));
        listen
            .or(text.parse().ok().map(Self::Address))
            .ok_or("must be a port, or an address such as 127.0.0.1:4040 or [::1]:4040".into())
    }

    pub fn bind(self, scope: Scope) -> io::Result<Vec<TcpListener>> {
        let (port, v4, v6) = match (self, scope) {
            (Self::Address(address), _) => return Ok(vec![bind(address, false)?]),
            (Self::Port(port), Scope::Everywhere) => (port, Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
            (Self::Port(port) | Self::Localhost(port), _) => (port, Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
        };
        let first = bind(SocketAddr::new(IpAddr::V4(v4), port), false)?;
        match bind(SocketAddr::new(IpAddr::V6(v6), first.local_addr()?.port()), true) {
            Ok(second) => Ok(vec![first, second]),
            // Whatever has the port there would answer for the agent.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            // Many pods have no IPv6.
            Err(_) => Ok(vec![first]),
        }
    }
}

fn bind(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    // A caller that vanishes without closing must not keep its lock for ever.
    socket.set_tcp_keepalive(
        &socket2::TcpKeepalive::new()
            .with_time(std::time::Duration::from_secs(15))
            .with_interval(std::time::Duration::from_secs(5)),
    )?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

impl std::fmt::Display for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Port(port) | Self::Localhost(port) => write!(f, "port {port}"),
            Self::Address(address) => address.fmt(f),
        }
    }
}
